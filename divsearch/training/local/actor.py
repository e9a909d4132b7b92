"""The model in training: its adapters, its frozen reference, and its export."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from divsearch.core.errors import UsageError
from divsearch.core.seeds import derive_seed
from divsearch.models.cpu.activations import ActivationCache
from divsearch.models.memory import Memory
from divsearch.models.saving import save_model
from divsearch.models.token_groups import TokenGroup
from divsearch.models.vision.families import freeze_tower
from divsearch.training.local.blended_search import BlendedSearch
from divsearch.training.memory.scorers import scorer_models
from divsearch.training.memory.workload import planned_bytes
from divsearch.training.plan import Plan


class Actor:
    def __init__(self, plan: Plan) -> None:
        options, placement = plan.train, plan.engine.placement()
        self._chat = plan.source.chat
        load = partial(plan.engine.policy, plan.source)

        # What is trained stays float32: an update at a rate of 1e-6 would vanish in bfloat16.
        self.policy = load(placement.dtype if options.lora_rank else torch.float32)
        self._adapted = _add_adapters(self.policy.model, plan) if options.lora_rank else None
        self._frozen = load(torch.float32) if options.kl and not options.lora_rank else None
        if options.freeze_vision and self._chat.vision:
            freeze_tower(self.policy.model, self._chat.vision.tower)
        if options.gradient_checkpointing:
            _checkpoint_layers(self.policy.model)
        named = self.policy.model.named_parameters()
        self.parameters: dict[str, Tensor] = {n: p for n, p in named if p.requires_grad}
        self.search = BlendedSearch(self.parameters, plan.method.search_blend)
        trained = sum(parameter.numel() for parameter in self.parameters.values())
        others = sum(each.bytes_on(placement.device) for each in scorer_models(plan))
        others += self.search.bytes
        total = planned_bytes(plan, placement.device)
        self.memory = Memory.of(self.policy, trained, 2 if self._frozen else 1, others, total)
        # Prompts with other images have the same tokens, and checkpointing is for short memory.
        can_record = placement.is_plain_cpu and self.policy.shares_prompt and not self._chat.vision
        can_record &= not options.gradient_checkpointing and self.search.share == 1
        self.activations = (
            ActivationCache(self.policy.model, self.memory.working_bytes // 2)
            if can_record
            else None
        )

    def forget_products(self) -> None:
        if self.activations:
            self.activations.clear()

    @torch.no_grad()
    def reference_log_probs(self, groups: Sequence[TokenGroup], temperature: float) -> Tensor:
        """Under the model that training began with."""
        if self._frozen:
            return self._frozen.log_probs(groups, temperature)
        assert self._adapted is not None
        with self._adapted.disable_adapter():
            return self.policy.log_probs(groups, temperature)

    def export(self, folder: Path) -> None:
        """Folds in any adapters, so training cannot go on afterwards."""
        model = self.policy.model
        if self._adapted is not None:
            model = self._adapted.cpu().float().merge_and_unload()
        save_model(model, self._chat, folder)


def _add_adapters(model: Any, plan: Plan) -> Any:
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(
        r=plan.train.lora_rank, lora_alpha=plan.train.lora_alpha, target_modules="all-linear"
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(plan.record.seed, "lora"))
        return get_peft_model(model, config).eval()


def _checkpoint_layers(model: Any) -> None:
    """transformers does this only in training mode, which would also turn dropout on."""
    layers = [
        module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)
    ]
    if not layers:
        raise UsageError(
            f"{type(model).__name__} has no layers that can be computed again.",
            "Turn train.gradient_checkpointing off.",
        )
    for layer in layers:
        layer.forward = partial(_checkpointed, layer.forward)


def _checkpointed(forward: Any, *arguments: Any, **keywords: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*arguments, **keywords)
    return checkpoint(partial(forward, **keywords), *arguments, use_reentrant=False)
