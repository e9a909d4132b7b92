"""An engine's contract, tried on a tiny model with random weights."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from divsearch.authoring.checks.contract import Contract, Make, Skipped, require
from divsearch.core.engine import Engine, Model, Request
from divsearch.core.errors import UsageError
from divsearch.core.messages import as_messages
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Sampling

SAMPLING = Sampling(max_tokens=6, temperature=0.8)
HELLO, LONGER = as_messages("Say something."), as_messages("Write a long story about a cat.")
DRAWS, USUAL_TOP_K = 160, 50


def _save_tiny_model(folder: str) -> None:
    import torch
    import transformers

    from divsearch.models.starter.tokenizer import build_tokenizer

    tokenizer = build_tokenizer([], 256)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 1}
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=len(tokenizer),
        num_hidden_layers=1,
        eos_token_id=tokenizer.eos_token_id,
        initializer_range=0.05,
        **shape,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@contextmanager
def _loaded(engine: Engine, sampling: Sampling = SAMPLING) -> Iterator[Model]:
    if engine.outside_need:
        raise Skipped(f"it needs {engine.outside_need}")
    with tempfile.TemporaryDirectory() as folder:
        try:
            if engine.is_remote:
                model = Model(engine.pick_model(()))
            else:
                from divsearch.models.source import ModelSource

                _save_tiny_model(folder)
                model = ModelSource.open(folder)
            engine.check(model.name, sampling)
        except UsageError as error:
            raise Skipped(error.cause.rstrip(".")) from error
        engine.load(model, sampling)
        with closing(engine):
            yield model


def _replies(engine: Engine, seeds: Sequence[int], sampling: Sampling = SAMPLING) -> list[Rollout]:
    (replies,) = engine.generate([Request(HELLO, seeds)], sampling)
    return replies


def _said(replies: Sequence[Rollout]) -> list[Any]:
    return [reply.tokens or reply.text for reply in replies]


def behaviour(engine: Engine) -> Any:
    if engine.is_remote:
        raise Skipped("a server need not repeat itself")
    with _loaded(engine):
        return _said(_replies(engine, range(3)))


def shapes(make: Make) -> None:
    heard: dict[int, Rollout] = {}
    with _loaded(engine := make()):
        requests = [Request(HELLO, [1, 2]), Request(LONGER, [3])]
        groups = engine.generate(requests, SAMPLING, heard.__setitem__)
    require(
        [len(own) for own in groups] == [2, 1],
        "Return a list for each request, with a rollout for each of its seeds.",
    )
    replies = [reply for own in groups for reply in own]
    require(all(isinstance(r, Rollout) for r in replies), "Each reply must be a Rollout.")
    require(not any(r.error for r in replies), f"A reply failed: {[r.error for r in replies]}.")
    require(
        all(reply.text == replies[place].text for place, reply in heard.items()),
        "on_reply was given a wrong place. Count from 0 over all the requests' seeds.",
    )


def limit(make: Make) -> None:
    with _loaded(engine := make()):
        (replies,) = engine.generate([Request(LONGER, range(4))], SAMPLING)
    require(
        all((reply.token_count or 0) <= (SAMPLING.max_tokens or 0) for reply in replies),
        "A reply has more than sampling.max_tokens. Stop there, and leave the prompt's tokens out.",
    )
    require(
        any(reply.truncated for reply in replies),
        "No reply of six tokens is marked as cut off. Set `truncated`, or use `model.rollout`.",
    )


def stops(make: Make) -> None:
    if make().is_remote:
        raise Skipped("a server's stop strings are not tried")
    with _loaded(engine := make()):
        free = [reply for reply in _replies(engine, range(8)) if reply.truncated]
    # Any letter that one of them began with is sure to come again.
    letters = tuple({r.text[0] for r in free if r.text[:1].isascii() and r.text[:1].strip()})
    stopping = SAMPLING.model_copy(update={"stop": letters})
    with _loaded(engine := make(), stopping):
        stopped = [r for r in _replies(engine, range(8), stopping) if r.text[:1] in letters]
    require(
        all(len(r.text) == 1 and (r.token_count or 1) == 1 and not r.truncated for r in stopped),
        "A reply went on past a string of sampling.stop. End it when `model.has_ended` says so.",
    )


def seeds(make: Make) -> None:
    with _loaded(engine := make()):
        together, alone = _said(_replies(engine, range(4))), _said(_replies(engine, [2]))
    require(len(set(together)) > 1, "Four seeds gave one reply. Sample, with each reply's seed.")
    require(
        engine.is_remote or together[2:3] == alone,
        "A reply changes with those sampled beside it. Draw each from its own seed.",
    )


def sampling(make: Make) -> None:
    cold, brief = Sampling(max_tokens=3, temperature=0), Sampling(max_tokens=1)
    with _loaded(engine := make(), cold):
        greedy = set(_said(_replies(engine, range(3), cold)))
    require(engine.is_remote or len(greedy) == 1, "At temperature 0, take the likeliest token.")
    if engine.is_remote:
        return
    for own, advice in (({"top_k": 1}, "sampling.top_k"), ({"top_p": 1e-6}, "sampling.top_p")):
        narrow = cold.model_copy(update={"temperature": 1.0, **own})
        with _loaded(engine := make(), narrow):
            require(set(_said(_replies(engine, range(3), narrow))) == greedy, f"Apply {advice}.")
    with _loaded(engine := make(), brief):
        distinct = len(set(_said(_replies(engine, range(DRAWS), brief))))
    require(
        distinct > USUAL_TOP_K,
        f"{DRAWS} draws from a nearly even distribution gave {distinct} tokens. Turn off the "
        "library's own top-k and min-p.",
    )


def log_probs(make: Make) -> None:
    if not make().gives_log_probs or make().is_remote:
        raise Skipped("it gives no log-probabilities that can be checked")
    import torch
    import transformers

    with _loaded(engine := make()) as model:
        (reply,), prompt = _replies(engine, [0]), model.encode(HELLO, SAMPLING)
        stock = transformers.AutoModelForCausalLM.from_pretrained(model.locate())
    tokens = torch.tensor([*prompt, *(reply.tokens or ())])
    logits_TV = stock(tokens[None]).logits[0, len(prompt) - 1 : -1].detach() / SAMPLING.temperature
    expected_T = logits_TV.log_softmax(-1).gather(1, tokens[len(prompt) :, None])[:, 0].numpy()
    found_T = np.asarray(reply.log_probs_T)
    require(
        found_T.shape == expected_T.shape and np.allclose(found_T, expected_T, atol=0.03),
        "Give each token's log-probability after temperature, and before top-k and top-p.",
    )


CONTRACT = Contract(
    Engine,
    "engine",
    behaviour,
    "each reply's seed",
    {
        "shapes": shapes,
        "token limit": limit,
        "stop strings": stops,
        "seeds": seeds,
        "sampling": sampling,
        "log-probabilities": log_probs,
    },
)
