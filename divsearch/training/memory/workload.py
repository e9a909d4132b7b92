"""All that a run's memory depends on, and the parts that it comes in."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import torch

from divsearch.config.options import ClusterOptions, ResolvedTrainOptions
from divsearch.core.messages import images_in
from divsearch.models.devices import Placement
from divsearch.models.footprint import Footprint
from divsearch.models.memory import GIB, device_bytes
from divsearch.models.starter.build import untrained_model
from divsearch.registry.settings import flatten
from divsearch.store.model_folder import STARTER
from divsearch.training.memory.scorers import ScorerModel, scorer_models
from divsearch.training.plan import Plan

PROMPTS_COUNTED = 64
"""Of those without images, only this many with the most characters are encoded."""


@dataclass(frozen=True)
class Phase:
    """Bytes on one device."""

    weights: int
    optimiser: int
    """Its moments, and the gradients."""
    cache: int
    activations: int
    other: int
    """Scorers, and the libraries' own."""

    @property
    def total(self) -> int:
        return sum(astuple(self))


@dataclass(frozen=True)
class Usage:
    sampling: Phase
    learning: Phase
    replies_at_once: int
    micro_batch_tokens: int

    @property
    def peak(self) -> int:
        return max(self.sampling.total, self.learning.total)


@dataclass(frozen=True, kw_only=True)
class Workload:
    footprint: Footprint
    device: torch.device
    total: int
    """The device's bytes."""
    train: ResolvedTrainOptions
    prompt_tokens: int
    """Of the longest prompt."""
    reply_tokens: int
    turn_tokens: int | None = None
    """The limit on a turn, if a reply is a whole episode."""
    batch_tokens: int | None = None
    shares_prompt: bool = True
    searches_a_blend: bool = False
    scorers: Sequence[ScorerModel] = ()
    cluster: ClusterOptions | None = None
    verl: Mapping[str, Any] = field(default_factory=dict)
    """The user's own settings, by dotted key."""

    @staticmethod
    def of(plan: Plan) -> "Workload | None":
        """None if it trains on GPUs whose size is not known."""
        placement = placement_of(plan)
        is_unseen = placement.device.type == "cuda" and not torch.cuda.is_available()
        if is_unseen and not plan.train.gpu_memory:
            return None
        has_episodes = any(part.task.has_episodes for part in plan.parts)
        return Workload(
            footprint=Footprint.of(skeleton(plan), placement.dtype.itemsize),
            device=placement.device,
            total=planned_bytes(plan, placement.device),
            train=plan.train,
            prompt_tokens=longest_prompt(plan),
            reply_tokens=plan.longest_reply,
            turn_tokens=plan.sampling.max_tokens if has_episodes else None,
            batch_tokens=plan.engine.batch_tokens,
            shares_prompt=plan.engine.share_prompt,
            searches_a_blend=plan.method.search_blend < 1,
            scorers=scorer_models(plan),
            cluster=plan.cluster,
            verl=flatten(plan.record.verl or {}),
        )

    @property
    def is_on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def row_tokens(self) -> int:
        return self.prompt_tokens + self.reply_tokens

    @property
    def trained(self) -> int:
        if self.train.lora_rank:
            return self.train.lora_rank * self.footprint.adapter_weights
        return self.footprint.weights - self.train.freeze_vision * self.footprint.tower_weights

    @property
    def has_reference(self) -> bool:
        """With LoRA, the reference is the model without its adapters."""
        return bool(self.train.kl and not self.train.lora_rank)

    @property
    def scorer_bytes(self) -> int:
        return sum(scorer.bytes_on(self.device) for scorer in self.scorers)


def planned_bytes(plan: Plan, device: torch.device) -> int:
    named = plan.train.gpu_memory if device.type == "cuda" else None
    return int(named * GIB) if named else device_bytes(device)


def placement_of(plan: Plan) -> Placement:
    if not (plan.cluster or plan.is_for_another_gpu):
        return plan.engine.placement()
    on_gpu = bool(plan.cluster.gpus) if plan.cluster else True
    is_rounded = on_gpu if plan.engine.precision == "auto" else plan.engine.precision == "bfloat16"
    device = torch.device("cuda" if on_gpu else "cpu")
    return Placement(device, torch.bfloat16 if is_rounded else torch.float32)


def skeleton(plan: Plan) -> Any:
    if plan.record.model == STARTER and plan.source.starter:  # It may not have been made yet.
        with torch.device("meta"):
            return untrained_model(plan.source.chat, plan.source.starter, plan.warmup)
    return plan.source.skeleton()


def longest_prompt(plan: Plan) -> int:
    asked = [(images_in(chat), chat) for chat in plan.first_prompts()]
    texts = sorted((chat for images, chat in asked if not images), key=lambda c: -len(repr(c)))
    chats = [*texts[:PROMPTS_COUNTED], *(chat for images, chat in asked if images)]
    return max(len(plan.source.encode(chat, plan.sampling)) for chat in chats)
