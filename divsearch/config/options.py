"""The options that belong to no plugin: those of `train`, `warmup`, `cluster`, `eval` and `sweep`.

A field is a `--set` key and a recipe's key, and the string below it is its documentation.
"""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from divsearch.core.estimator import LossAverage
from divsearch.core.plugin import Options
from divsearch.core.problem import Split
from divsearch.registry.settings import flatten

DEFAULT_KS = (1, 3, 10, 30)
KL_OF_A_RUN, LEAST_STEP_KL, MOST_STEP_KL = 0.4, 0.002, 0.03
BLEND, VARIABLE = "eval.blend", ("blend", "temperature", "draws", "top_p", "top_k")

Ratio = Literal["token", "sequence"]


class TrainOptions(Options):
    """The defaults suit a pretrained model; the starter's are in its recipe."""

    steps: PositiveInt | None = None
    """Batches of rollouts to train on. By default, the fewest whole epochs that make 24."""
    epochs: PositiveInt | None = None
    """Passes over the train split, in place of steps."""
    batch_size: PositiveInt = 8
    """Problems in each step."""
    group_size: int | None = Field(None, ge=2)
    """G, the rollouts of a problem that are compared with each other. By default the method's."""
    shares: tuple[PositiveFloat, ...] = ()
    """With several --data, how much of a batch each gives. By default they are pooled, and
    an epoch has each problem once."""
    updates: PositiveInt = 1
    """Optimiser steps for each batch, each on its own share of the problems."""
    lr: PositiveFloat | None = None
    """A fixed learning rate for AdamW. By default `step_kl` sets the rate as the run goes."""
    step_kl: PositiveFloat | None = None
    """How far a step may move the policy: its KL for each token, as a share of the entropy. By
    default 0.4 over the number of steps, held between 0.002 and 0.03, unless the method has its
    own. It has no effect where `lr` is given."""
    lr_schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` lowers the learning rate to 0 over the run."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's decay."""
    max_grad_norm: PositiveFloat = 1.0
    """The gradient is scaled down to this norm."""
    ratio: Ratio | None = None
    """Whether each token has its own probability ratio, or its reply's. By default the loss's."""
    clip_low: float | None = Field(None, gt=0, lt=1)
    """How far below 1 a ratio may fall and still earn. By default the loss's."""
    clip_high: PositiveFloat | None = None
    """How far above 1 it may rise. By default the loss's."""
    dual_clip: float | None = Field(None, gt=1)
    """The largest token ratio that counts against a negative advantage. By default the loss's;
    null turns it off."""
    kl: NonNegativeFloat | None = None
    """The weight of the divergence from the first model. By default the loss's."""
    entropy_bonus: NonNegativeFloat = 0.0
    """The weight of the policy's mean entropy, which is taken from the loss."""
    entropy_floor: float | None = Field(None, ge=0, le=1)
    """The bonus rises while the entropy is below this share of what it began at. By default 0.7
    for the methods that train for diversity, and otherwise 0, which turns it off."""
    loss_average: LossAverage | None = None
    """Whether every token or every rollout weighs the same. By default the loss's or method's."""
    dynamic_sampling: bool | None = None
    """Replace each group whose rollouts all earned the same. By default only under `dapo`."""
    sampling_retries: NonNegativeInt = 10
    """The most further rounds of dynamic sampling in a step, which then learns from what it has."""
    overlong_tokens: NonNegativeInt | None = None
    """A penalty rises over this many tokens before the limit. 0, or under `dapo` a fifth of it."""
    overlong_penalty: PositiveFloat = 1.0
    """What that penalty reaches at the limit."""
    replay_share: float = Field(0.0, ge=0, lt=1)
    """The share of a group that is replayed from earlier steps, and so not generated."""
    replay_max_age: PositiveInt = 1
    """The most steps after its own at which a rollout is replayed."""
    mask_truncated: bool = False
    """Leave replies that reached the token limit out of the loss. They still set the baseline."""
    run_on_penalty: NonNegativeFloat = 1.0
    """What a reply loses for going on to the limit after its last answer, in units of the step's
    typical advantage. 0 for the starter and in the papers' recipes."""
    lora_rank: NonNegativeInt = 0
    """Train adapters of this rank on every linear layer but the head. 0 trains all weights."""
    lora_alpha: PositiveInt | None = None
    """The adapters' scale is this over the rank. By default twice the rank."""
    freeze_vision: bool = False
    """Leave the vision tower, with its projection into the language model, as it is."""
    micro_batch_tokens: PositiveInt | None = None
    """The most tokens in a backward pass, unless a prompt nearly fills it. By default, what fits
    the device's memory, or 8,192 on veRL's GPUs. It never changes the gradient."""
    gradient_checkpointing: bool = False
    """Compute each layer again in the backward pass, to save memory. On for veRL's GPUs."""
    gpu_memory: PositiveFloat | None = None
    """The GiB of each GPU, for the memory plan and the batches. By default the device's own."""
    format_steps: NonNegativeInt = 64
    """The most updates of the format warm-up, which runs if too few replies parse. 0 turns it
    off."""
    format_lr: PositiveFloat | None = None
    """The peak learning rate of those updates. By default it follows the model's size."""
    no_signal_steps: NonNegativeInt = 5
    """The run stops if this many first steps have no signal. 0 lets it go on."""
    max_failed_share: float = Field(0.1, ge=0, lt=1)
    """The run stops if more than this share of a step's rollouts cannot be scored."""
    save_every: PositiveInt = 50
    """Steps between checkpoints. The last step is always saved."""
    save_minutes: PositiveFloat = 15.0
    """A step is also saved once this long has passed since the last checkpoint."""
    keep_checkpoints: PositiveInt = 2
    """How many of the newest checkpoints stay."""
    snapshot_every: NonNegativeInt = 0
    """Steps between snapshots, which hold the weights alone and all stay. 0 takes none."""
    keep_rollouts: Literal["sample", "all", "none"] = "sample"
    """Which rollouts the run stores. The sample is up to two whole groups and 40 kB of a step."""
    validate_every: NonNegativeInt = 50
    """Steps between validations. A run at least this long is also validated at its start and its
    end. 0 turns them off."""
    validate_problems: PositiveInt = 64
    """How many validation problems are used."""
    validate_k: PositiveInt = 6
    """The largest k of validation's best@k, by which the best step is chosen."""
    validate_metrics: tuple[str, ...] | None = None
    """Metrics of text that validation measures too, such as distinct@6. For `novelty` the default
    is `distinct` and `utility` at `validate_k`. With `utility`, it chooses the best step."""
    trackers: tuple[Literal["tensorboard", "wandb"], ...] = ()
    """Where else to send the metrics: `tensorboard`, `wandb` or both."""

    @property
    def steps_per_batch(self) -> int:
        """Replay needs a problem to come round again, so a batch stays while it can be replayed."""
        return self.replay_max_age + 1 if self.replay_share else 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps and self.epochs:
            raise ValueError("steps and epochs both set the run's length")
        if self.batch_size % self.updates:
            raise ValueError(f"{self.updates} updates do not divide a batch of {self.batch_size}")
        if self.lora_alpha and not self.lora_rank:
            raise ValueError("lora_alpha is set and lora_rank is 0")
        if self.dual_clip and self.ratio == "sequence":
            raise ValueError("a sequence's ratio, as in gspo, has no dual_clip")
        if self.group_size and 0 < self.replay_share * self.group_size < 1:
            raise ValueError(f"replay_share is less than one of {self.group_size} rollouts")
        return self


class ResolvedTrainOptions(TrainOptions):
    """With every default that depends on the loss, the method or the data filled in."""

    steps: PositiveInt
    group_size: int
    entropy_floor: float
    ratio: Ratio
    clip_low: float
    clip_high: float
    kl: float
    loss_average: LossAverage
    dynamic_sampling: bool

    @property
    def rewards_entropy(self) -> bool:
        return self.entropy_bonus > 0 or self.entropy_floor > 0

    @property
    def target_step_kl(self) -> float:
        """0 at a fixed rate. The noise of a run's steps adds up, so a long run takes small ones."""
        by_length = min(MOST_STEP_KL, max(LEAST_STEP_KL, KL_OF_A_RUN / self.steps))
        return 0.0 if self.lr else self.step_kl or by_length

    @property
    def pace_in_words(self) -> str:
        if self.lr:
            return f"at a learning rate of {self.lr:g}"
        return f"at a learning rate that follows from train.step_kl={self.target_step_kl:.2g}"


class WarmupOptions(Options):
    """`warmup.*`. The defaults suit a pretrained model; the starter's are in its recipe."""

    steps: PositiveInt = 100
    """Updates."""
    batch_size: PositiveInt = 4
    """Problems in each update."""
    group_size: PositiveInt = 2
    """Demonstrations of each problem."""
    lr: PositiveFloat = 1e-4
    """The peak learning rate. It rises for a tenth of the steps, then falls along a cosine."""
    muon: bool = False
    """Updates the layers' matrices by Muon, in steps of AdamW's size. The rest stays with AdamW."""
    seed: NonNegativeInt = 0
    """Of the demonstrations, and of the starter's first weights."""
    answers: tuple[PositiveInt, ...] = Field((1, 3), min_length=1)
    """The values of m whose reply formats it learns. A run adds its own."""
    micro_batch_tokens: PositiveInt = 2048
    """The most tokens in one backward pass."""
    layers: PositiveInt = 2
    """The starter's depth."""
    width: PositiveInt = 64
    """The starter's hidden size."""
    heads: PositiveInt = 4
    """The starter's attention heads."""
    rope_theta: float = Field(1e4, gt=1)
    """The base of the starter's rotary positions. A larger one suits a prompt that is a set."""
    near_numbers: bool = False
    """The starter begins with close vectors for words whose numbers are close, such as cells."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(
                f"width {self.width} is not a multiple of twice the {self.heads} heads"
            )
        return self

    def covering(self, answers: int) -> Self:
        """With the format of `answers` answers among those taught."""
        return self.model_copy(update={"answers": tuple(dict.fromkeys([*self.answers, answers]))})


class ClusterOptions(Options):
    gpus: NonNegativeInt | None = None
    """GPUs that train, on each node. By default this machine's, less the actors'. 0 is the CPU."""
    nodes: PositiveInt = 1
    """Machines that train."""
    ray_address: str | None = None
    """A running Ray cluster's HOST:PORT, or `auto`. By default a private Ray is started."""
    cpu_ranks: PositiveInt = 1
    """With no GPU, the processes that train on each node."""
    scorer_gpus: NonNegativeFloat = 0.0
    """For the actor that runs the task's scorer. A fraction shares a GPU with the embedder."""
    embedder_gpus: NonNegativeFloat = 0.0
    """For the actor that runs the embedder."""

    @property
    def ranks_per_node(self) -> int:
        return self.gpus or self.cpu_ranks

    @property
    def ranks(self) -> int:
        return self.ranks_per_node * self.nodes

    @property
    def actor_gpus(self) -> int:
        """Whole devices, since veRL's ranks share theirs with nothing else."""
        return math.ceil(self.scorer_gpus + self.embedder_gpus)

    @property
    def cpus_per_rank(self) -> int:
        """What a rank reserves of Ray. Beside a GPU it is veRL's own number."""
        return 3 if self.gpus else 1

    def __str__(self) -> str:
        ranks = "1 rank" if self.ranks == 1 else f"{self.ranks} ranks"
        ray = f"the Ray cluster at {self.ray_address}" if self.ray_address else "a private Ray"
        return f"{ranks} on {'GPUs, with vLLM' if self.gpus else 'the CPU'}, under {ray}"


class EvalOptions(Options):
    """The flags of `eval`."""

    split: Split = "test"
    """The split to evaluate on."""
    metrics: tuple[str, ...] = Field(("best@k", "pass@k"), min_length=1)
    """Each NAME@K, or with a literal k, a curve."""
    k: tuple[PositiveInt, ...] | None = Field(None, min_length=1)
    """The ks of a curve. By default those of 1, 3, 10 and 30 that the pool allows."""
    n: PositiveInt | None = None
    """Rollouts of each problem. By default as many as the largest k needs."""
    answers: PositiveInt | None = None
    """m. By default what the run trained with, else 1."""
    limit: PositiveInt | None = None
    """Use only the first problems, with the rest of their families."""
    seed: NonNegativeInt = 0
    """Of the sampling."""
    by: str | None = None
    """A column of the data, for each of whose values the figures are given too."""
    blend: float = Field(1.0, ge=0, le=1)
    """The share of a run's own weights, with the rest from its starting model."""
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """For `eval.blend` or a key of `sampling`, the values to try on validation."""
    choose: str | None = None
    """The metric by which one of those values, and under `RUN@all` one step, is chosen."""

    @field_validator("vary", mode="before")
    @classmethod
    def _by_whole_key(cls, vary: Any) -> Any:
        """`temperature` stands for `sampling.temperature`, and `blend` for `eval.blend`."""
        found = {}
        for key, values in flatten(vary).items() if isinstance(vary, dict) else ():
            name = key.removeprefix("eval.").removeprefix("sampling.")
            if name not in VARIABLE:
                raise ValueError(f"{key} is not one of {', '.join(VARIABLE)}")
            values = values.split(",") if isinstance(values, str) else values
            is_several = isinstance(values, list | tuple)
            found[BLEND if name == "blend" else f"sampling.{name}"] = (
                values if is_several else [values]
            )
        return found if isinstance(vary, dict) else vary


class SweepOptions(Options):
    """The flags of `sweep`, which are also the keys of a recipe's `sweep` section."""

    methods: tuple[str, ...] = Field(("grpo", "vpo"), min_length=1)
    """The methods to train."""
    seeds: tuple[NonNegativeInt, ...] = Field((0,), min_length=1)
    """Each run is made with each of these."""
    vary: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """For an option, `model` or `loss`, the values to try."""
    seeded: tuple[str, ...] = ()
    """Options that take each run's seed too, such as `warmup.seed`."""
