"""The `local` engine."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, Self, cast, get_args

from pydantic import PositiveInt, PrivateAttr

from divsearch.core.console import say
from divsearch.core.engine import Engine, Model, OnReply, Request
from divsearch.core.rollout import Rollout
from divsearch.core.sampling import Draws, Sampling

if TYPE_CHECKING:
    import torch

    from divsearch.models.cpu.activations import ActivationCache
    from divsearch.models.devices import Placement
    from divsearch.models.policy import Policy
    from divsearch.models.source import ModelSource


class LocalEngine(Engine):
    """A `transformers` model in this process. The local trainer samples and learns with one."""

    name = "local"
    gives_log_probs = True
    kinds_of_draws = get_args(Draws)

    device: str = "auto"
    """cpu, cuda, cuda:N or mps. `auto` takes CUDA, else Apple's GPU, else the CPU."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """`auto` is bfloat16 on a CUDA device that has it. On an x86 CPU it is float32, except that
    training samples long replies from float16 weights. Trained weights always stay float32."""
    threads: PositiveInt | None = None
    """CPU threads. By default torch's choice."""
    share_prompt: bool = True
    """Compute a group's prompt once, where the architecture allows."""
    batch_tokens: PositiveInt | None = None
    """The most tokens of prompts and replies in the KV cache. By default, what fits the device's
    memory."""
    cuda_graphs: bool = True
    """On a CUDA device, replay each step of decoding as one graph."""
    compile: bool = True
    """With `cuda_graphs`, fuse a step's kernels by `torch.compile`, which delays the first one."""

    _sampler: Any = None
    _held: ExitStack = PrivateAttr(default_factory=ExitStack)

    @property
    def keeps_step(self) -> bool:
        return True

    def placement(self) -> "Placement":
        from divsearch.models.devices import Placement

        return Placement.choose(self.device, self.precision)

    def check(self, model: str, sampling: Sampling) -> None:
        self.placement()

    def fingerprint(self) -> object:
        placement = self.placement()
        return [self.name, placement.device.type, str(placement.dtype)]

    def policy(self, source: "ModelSource", dtype: "torch.dtype") -> "Policy":
        from divsearch.models.policy import Policy

        return Policy.of(source.load(dtype), self.placement(), share_prompt=self.share_prompt)

    def load(self, model: Model, sampling: Sampling) -> None:
        from divsearch.models.devices import cpu_threads

        source = cast("ModelSource", model)
        policy = self.policy(source, self.placement().dtype)
        say(f"Device: {policy}.")
        self._held.enter_context(cpu_threads(self.threads))
        self.use(policy, source)
        # Rounding would lose part of what a run has learned, so here it must change nothing.
        if (half := self._sampler.half) and half.are_exact():
            half.make()
            self._held.callback(half.drop)
        self._sampler.half = None

    def use(
        self,
        policy: "Policy",
        source: "ModelSource",
        fitting_tokens: int | None = None,
        activations: "ActivationCache | None" = None,
    ) -> Self:
        """In place of `load`, samples from a model that a trainer holds."""
        from divsearch.engines.local.sampler import Sampler
        from divsearch.models.cpu.half_weights import HalfWeights
        from divsearch.models.memory import Memory
        from divsearch.models.shared_prompt.compiled import CompiledLayers
        from divsearch.models.shared_prompt.graphs import Graphs, cuda_graph

        tokens = self.batch_tokens or fitting_tokens
        extra = 0 if self.batch_tokens else Memory.of(policy).reply_tokens()
        graphs = None
        if self.cuda_graphs and policy.shares_prompt and policy.placement.device.type == "cuda":
            graphs = Graphs(cuda_graph, CompiledLayers(policy.model) if self.compile else None)
        half = HalfWeights(policy.model)
        is_half = self.precision == "auto" and policy.placement.is_plain_cpu and half.can_help()
        self._sampler = Sampler(
            policy, source.chat, tokens, graphs, activations, extra, half if is_half else None
        )
        return self

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, on_reply: OnReply | None = None
    ) -> list[list[Rollout]]:
        return self._sampler.generate(requests, sampling, on_reply)

    def drop_kept(self) -> None:
        if self._sampler:
            self._sampler.kept.begin_call(())

    def close(self) -> None:
        self._held.close()
        self._sampler = None
