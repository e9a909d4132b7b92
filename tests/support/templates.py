"""Real chat templates, as TRL carries them, on a tokenizer of bytes."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from divsearch.models.chat import Chat

THINK = ["<think>", "</think>"]
QWEN = ["<|im_end|>", "<|im_start|>", *THINK]
GEMMA_4 = ["<turn|>", "<|turn>", "<|channel>", "<channel|>", "<|think|>"]
DEEPSEEK = ["<\uff5cend▁of▁sentence\uff5c>", *THINK]
SPECIAL = {
    "qwen3": QWEN,
    "qwen3_thinking_2507": QWEN,
    "qwen3_5_think": QWEN,
    "deepseek_r1_distill": DEEPSEEK,
    "deepseek_r1_distill_v2": DEEPSEEK,
    "gptoss": ["<|return|>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|call|>"],
    "gemma3": ["<end_of_turn>", "<start_of_turn>"],
    "gemma4": GEMMA_4,
    "llama3_1": ["<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"],
}
"""Each template's special tokens. The first ends a turn."""
WITHOUT_REASONING = {"smollm2": QWEN[:2], "qwen2_5": QWEN[:2]}


def templated_tokenizer(name, *more_special):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    raw = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    raw.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = decoders.ByteLevel()
    special = (SPECIAL | WITHOUT_REASONING)[name]
    raw.add_special_tokens([*special, "<bos>", "<pad>", *more_special])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=raw, eos_token=special[0], bos_token="<bos>", pad_token="<pad>"
    )
    trl = find_spec("trl") or pytest.skip("needs TRL, which carries the templates")
    path = Path(trl.origin).with_name("chat_templates") / f"{name}.jinja"
    tokenizer.chat_template = path.read_text(encoding="utf-8")
    return tokenizer


def templated_chat(name, *more_special):
    return Chat.of(templated_tokenizer(name, *more_special), None)
