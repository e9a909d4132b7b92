"""A model before its weights load: enough to check a request against it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from divsearch.core.errors import UsageError
from divsearch.core.hub import loading_model
from divsearch.models.chat import Chat
from divsearch.models.starter.card import StarterCard, read_card
from divsearch.models.vision.families import FAMILIES, SUPPORTED, Vision

transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class ModelSource:
    name: str
    chat: Chat
    starter: StarterCard | None
    """Present for the starter, and for every model trained from it."""
    locate: Callable[[], str]
    """The folder or hub id of the weights. For the starter this may take a warm-up."""
    trust_code: bool = False

    @staticmethod
    def open(name: str, *, trust_code: bool = False) -> "ModelSource":
        with loading_model(name, "--model"):
            config = AutoConfig.from_pretrained(name, trust_remote_code=trust_code)
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=trust_code)
            vision = _open_vision(name, config, tokenizer)
        is_causal = vision is not None or type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        is_causal |= "AutoModelForCausalLM" in getattr(config, "auto_map", ())
        if not is_causal and hasattr(config, "vision_config"):
            raise UsageError(
                f"The model '{name}' is of the kind {config.model_type}, and not {SUPPORTED}.",
                "To evaluate it, serve it and give `eval` its address with --base-url.",
            )
        if not is_causal or not tokenizer.encode("a", add_special_tokens=False):
            lack = "has no tokenizer files" if is_causal else "is not a causal language model"
            raise UsageError(f"The model '{name}' {lack}.", "Name one that generates text.")
        text_config = config.get_text_config()
        declared = [getattr(text_config, "eos_token_id", None)]
        with suppress(OSError):  # The file is optional.
            declared.append(GenerationConfig.from_pretrained(name).eos_token_id)
        chat = Chat.of(tokenizer, getattr(text_config, "max_position_embeddings", None), *declared)
        return ModelSource(
            name, replace(chat, vision=vision), read_card(name), lambda: name, trust_code
        )

    def size(self) -> int:
        """The number of weights, from the configuration alone."""
        location = self.locate()
        with loading_model(location, "--model"), torch.device("meta"):
            config = AutoConfig.from_pretrained(location, trust_remote_code=self.trust_code)
            return self._kind.from_config(
                config, trust_remote_code=self.trust_code
            ).num_parameters()

    @property
    def _kind(self) -> Any:
        if self.chat.vision:
            return transformers.AutoModelForImageTextToText
        return AutoModelForCausalLM

    def load(self, dtype: torch.dtype) -> Any:
        location = self.locate()
        with loading_model(location, "--model"):
            model, report = self._kind.from_pretrained(
                location, dtype=dtype, trust_remote_code=self.trust_code, output_loading_info=True
            )
        if missing := sorted(report["missing_keys"]):
            raise UsageError(
                f"The model '{self.name}' has no weights for {missing[0]}, which would be random.",
                "Name a whole causal language model.",
            )
        return model


def _open_vision(name: str, config: Any, tokenizer: Any) -> Vision | None:
    """Also gives the tokenizer the processor's chat template: its own may take no pictures."""
    if config.model_type not in FAMILIES:
        return None
    template = transformers.ProcessorMixin.get_processor_dict(name)[0].get("chat_template")
    tokenizer.chat_template = template or tokenizer.chat_template
    if not tokenizer.chat_template:
        raise UsageError(
            f"The model '{name}' has no chat template to place its pictures.",
            "Name its instruction-tuned release.",
        )
    return FAMILIES[config.model_type](name, config)


def save_model(model: Any, chat: Chat, folder: Path) -> None:
    """A plain Hugging Face folder, which stops where our sampler stops."""
    generation = model.generation_config
    generation.eos_token_id = list(chat.stop_ids) or None
    try:
        generation.validate(strict=True)
    except ValueError:  # transformers loads such settings, and then refuses to save them.
        model.generation_config = GenerationConfig(eos_token_id=generation.eos_token_id)
    model.save_pretrained(folder)
    chat.tokenizer.save_pretrained(folder)
    if chat.vision:
        chat.vision.save(folder)
