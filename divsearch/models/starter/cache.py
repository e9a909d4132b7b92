"""Making the starter on first use, and finding it afterwards."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from transformers import LlamaConfig, LlamaForCausalLM

from divsearch.config.options import WarmupOptions
from divsearch.core.cache import cache_folder
from divsearch.core.console import say
from divsearch.core.messages import as_messages, as_text_chat
from divsearch.core.problem import Problem
from divsearch.core.seeds import content_hash, derive_seed
from divsearch.core.task import Task
from divsearch.models.chat import Chat
from divsearch.models.devices import Placement, cpu_threads
from divsearch.models.policy import Policy
from divsearch.models.source import ModelSource, save_model
from divsearch.models.starter.pieces import shared_pieces
from divsearch.models.starter.tokenizer import build_tokenizer, commonest_words
from divsearch.models.supervised import Curriculum, Lesson, imitate
from divsearch.store.drafts import building
from divsearch.store.parquet_layout import problem_fields
from divsearch.store.starter_card import CARD_KEY, STARTER, StarterCard

# Raise this when the same options would give other weights, so that no cache goes stale.
RECIPE_VERSION = 1
CONTEXT = 2048
SAMPLED_STEPS = 32
# Training may lengthen answers, so the limit leaves room beyond the longest demonstration.
REPLY_HEADROOM = 1.5


def starter_source(task: Task, problems: Sequence[Problem], options: WarmupOptions) -> ModelSource:
    curriculum = Curriculum(task, problems, options, terse=True)
    sample = [lesson for step in range(SAMPLED_STEPS) for lesson in curriculum.lessons(step)]
    texts = [text for lesson in sample for text in _texts(task, lesson)]
    tags = [
        f"<{end}{tag}>" for m in options.answers for tag in task.answer_tags(m) for end in ("", "/")
    ]
    words = [*tags, *(task.vocabulary(problems) or commonest_words(texts))]
    chat = Chat.of(build_tokenizer(words, CONTEXT), CONTEXT)
    longest = max(
        len(reply) / lesson.prompting.answers
        for lesson, group in zip(sample, curriculum.encode(sample, chat), strict=True)
        for reply in group.replies
    )
    card = StarterCard(
        task=task.name,
        answers=sorted(set(options.answers)),
        tokens_per_answer=math.ceil(REPLY_HEADROOM * longest),
    )
    # The sample stands for the task's code: new wording or demonstrations make a new starter.
    taught = [problem_fields(problem) | {"weights": None} for problem in problems]
    key = content_hash([RECIPE_VERSION, options.model_dump(), words, texts, taught])
    folder = cache_folder() / "starters" / f"{task.name}-{key[:16]}"

    def locate() -> str:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                _warm_up(folder, chat, card, curriculum)
        return str(folder)

    return ModelSource(STARTER, chat=chat, starter=card, make=locate)


def _texts(task: Task, lesson: Lesson) -> list[str]:
    chat = as_text_chat(as_messages(task.prompt(lesson.problem, lesson.prompting)))
    return [*(turn["content"] for turn in chat), *lesson.replies]


def _warm_up(folder: Path, chat: Chat, card: StarterCard, curriculum: Curriculum) -> None:
    say(f"The starter for {card.task} is not cached yet. It will be kept in {folder}.")
    saved = folder.with_name(f".{folder.name}.warmup")
    # So small a model gains little from more than one CPU thread, and a cached one should not
    # depend on the hardware.
    with cpu_threads(1), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(curriculum.options.seed, "starter"))
        model = _untrained_model(chat, card, curriculum.options)
        policy = Policy.of(model, Placement(torch.device("cpu"), torch.float32))
        words = chat.tokenizer.get_added_vocab()
        with shared_pieces(model, words, curriculum.options.near_numbers):
            imitate(policy, chat, curriculum, "Warming up the starter", saved)
    with building(folder, durable=True) as draft:
        save_model(model, chat, draft)
    saved.unlink(missing_ok=True)


def _untrained_model(chat: Chat, card: StarterCard, options: WarmupOptions) -> Any:
    config = LlamaConfig(
        vocab_size=len(chat.tokenizer),
        hidden_size=options.width,
        intermediate_size=2 * options.width,
        num_hidden_layers=options.layers,
        num_attention_heads=options.heads,
        max_position_embeddings=CONTEXT,
        rope_parameters={"rope_type": "default", "rope_theta": options.rope_theta},
        initializer_range=0.08,  # The usual 0.02 suits far wider models.
        bos_token_id=None,
        eos_token_id=chat.stop_ids[0],
        **{CARD_KEY: card.model_dump()},
    )
    return LlamaForCausalLM(config)
