"""What is run. Whatever an arm does not set is its recipe's, or the `starter` recipe's."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

SEEDS = (0, 1, 2)
ONE_ANSWER = ("grpo", "mupo", "max-at-k", "maxrl", "gdpo", "random-w", "goal-conditioned")
THREE_ANSWERS = ("vpo", "multi-rlvr")
STEPS = 220
FOG_STEPS = {"train.steps": 80}
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL_EMBEDDER = {"embedder.model": "sentence-transformers/all-MiniLM-L6-v2"}
HERE = Path(__file__).parent


def _spreadsheet(table: Path, **more: Any) -> dict[str, Any]:
    reward = f"{table.with_name('reward.py')}:score"
    return {"task": "qa", "source": table, "holdout": 0.25, "reward": reward, **more}


_SLOGANS = HERE.parent / "divsearch" / "authoring" / "examples" / "slogans" / "slogans.csv"
DATA: dict[str, dict[str, Any]] = {
    "countdown": {"options": {"task.validation_size": 300, "task.test_size": 1200}},
    "countdown-more": {"task": "countdown", "options": {"task.train_size": 2600}},
    "formula": {"options": {"task.validation_size": 120, "task.test_size": 1000}},
    "writing": _spreadsheet(_SLOGANS, options={"task.grading": "none"}),
    "slogans": _spreadsheet(_SLOGANS),
    "titles": _spreadsheet(HERE / "titles" / "titles.csv"),
}
"""What `preprocess` is given, where an arm's task is more than a name."""


@dataclass(frozen=True)
class Unseen:
    """The problems that count as the test, where those before them have been looked at."""

    data: str
    split: str
    ids: range


@dataclass(frozen=True)
class Tuning:
    """Every combination is a candidate, and the best by `metric` on validation is tested."""

    metric: str
    early_steps: tuple[int, ...]
    """Beside the last."""
    blends: tuple[float, ...]
    temperatures: tuple[float, ...]


@dataclass(frozen=True)
class Arm:
    method: str | None
    """None is the model as the warm-up leaves it."""
    options: dict[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = SEEDS
    tuning: Tuning | None = None
    chosen_by: str | None = None
    """Where tuning is slow, the arm whose first seed chooses for this one. It is made first."""
    draws: str = "independent"
    """In the test, and on Countdown in the tuning too."""
    unseen: Unseen | None = None
    also_measured: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Other settings under which the test's replies are stored, by the suffix of their name."""
    task: str = "maze"
    recipe: str | Path | None = None
    pretrained: str | None = None
    """A model that is trained in place of the starter."""
    warms_up: bool = True
    shares_start: bool = False
    """Every seed begins from one warm-up."""

    @property
    def stored_seeds(self) -> tuple[int, ...]:
        return self.seeds[:1] if self.shares_start and not self.method else self.seeds


EQUAL_ROLLOUTS = {
    "starter": Arm(None),
    "grpo": Arm("grpo"),
    **{method: Arm(method) for method in (*THREE_ANSWERS, "group-vpo", *ONE_ANSWER[1:])},
}
# A rollout of three answers costs three of one.
EQUAL_TOKENS = {f"{m}-short": Arm(m, {"train.steps": STEPS // 3}) for m in THREE_ANSWERS}
ABLATIONS = {
    f"{method}-{key}-{value}": Arm(method, {f"method.{key}": value}, seeds=(0,))
    for method, key, values in (
        ("mupo", "k", (2, 4)),
        ("mupo", "beta", (0, 2)),
        ("vpo", "answers", (1, 5)),
        ("vpo", "sampler", ("dirichlet",)),
        ("vpo", "alpha", (0.3, 3)),
    )
    for value in values
}
BEST = {
    f"best-{method or 'starter'}": Arm(method, seeds=(0,), recipe="maze-best")
    for method in (None, "vpo")
}
HARD = {
    f"hard-{method or 'starter'}": Arm(method, seeds=(0,), task="maze-hard", recipe="maze-hard")
    for method in (None, "grpo", "vpo", "group-vpo")
}
FOG = {
    f"fog-{method or 'starter'}": Arm(method, FOG_STEPS, task="maze-fog", shares_start=True)
    for method in (None, "grpo", "mupo", "group-vpo")
}


def on_smollm(task: str, seeds: tuple[int, ...], recipe: str | None = None) -> Arm:
    path = HERE / f"{recipe or task}.yaml"
    return Arm(None, seeds=seeds, task=task, recipe=path, pretrained=SMOLLM, shares_start=True)


_COUNTDOWN = replace(
    on_smollm("countdown", SEEDS), unseen=Unseen("countdown", "test", range(800, 1200))
)
_FORMULA = replace(
    on_smollm("formula", SEEDS),
    tuning=Tuning("best@16", (32,), (1, 0.5), (1, 1.3)),
    unseen=Unseen("formula", "test", range(500, 1000)),
    draws="stratified",
)
_ON_COUNTDOWN = replace(_COUNTDOWN, tuning=Tuning("pass@16", (22,), (1, 0.5), (1, 1.3)))
COUNTDOWN = {
    "countdown-before": _ON_COUNTDOWN,
    "countdown-grpo-tuned": replace(_ON_COUNTDOWN, method="grpo"),
    "countdown-group-vpo-tuned": replace(_ON_COUNTDOWN, method="group-vpo"),
}
# The test split's later puzzles are harder than the default split's. The train split is larger, so
# the puzzles after the 2,000 that a run draws from are not.
_DISTINCT = replace(
    on_smollm("countdown", SEEDS, "wide"),
    unseen=Unseen("countdown-more", "train", range(2300, 2600)),
    draws="distinct",
)
DISTINCT = {
    (name := f"distinct-{method}"): replace(
        _DISTINCT,
        method=method,
        tuning=Tuning("pass@16", early_steps, (1, 0.5), (0.4, 0.7)),
        chosen_by=name,
    )
    for method, early_steps in (("grpo", (16, 32)), ("expert-iteration", (32,)))
}
UNTUNED = {f"countdown-{method}": replace(_COUNTDOWN, method=method) for method in ("grpo", "mupo")}
TUNED_MAZE = {
    f"{method}-tuned-{k}": Arm(method, tuning=Tuning(f"best@{k}", (40,), (1, 0.7), (1, 1.2)))
    for method in ("grpo", "group-vpo")
    for k in (3, 30)
}
COUNTDOWN_LABELS = {
    "countdown-before": "Before RL, tuned",
    "countdown-grpo-tuned": "GRPO, tuned",
    "countdown-group-vpo-tuned": "group-vpo, tuned",
}
FORMULA = {
    f"formula-{method or 'before'}": replace(_FORMULA, method=method)
    for method in (None, "grpo", "group-vpo")
}
_ON_WRITING = replace(
    on_smollm("writing", SEEDS),
    warms_up=False,
    tuning=Tuning("utility@8", (4,), (1, 0.5), (0.7, 1)),
    also_measured={"ngram": {"embedder.name": "ngram"}},
)
WRITING = {
    f"writing-{method or 'before'}": replace(_ON_WRITING, method=method)
    for method in (None, "grpo", "novelty")
}
WRITING["writing-mupo"] = replace(_ON_WRITING, method="mupo", options=SMALL_EMBEDDER, seeds=(0,))
OWN_DATA = {
    f"{sheet}-{method or 'before'}": replace(
        on_smollm(sheet, (0,), "own-data"),
        method=method,
        warms_up=False,
        options=SMALL_EMBEDDER if method == "mupo" else {},
    )
    for sheet in ("slogans", "titles")
    for method in (None, "vpo", "mupo", "group-vpo")
}
MAZE_RATES = {
    f"group-vpo-lr-{rate or 'default'}": Arm("group-vpo", {"train.lr": rate}, seeds=(0,))
    for rate in (3e-4, 1e-3, 3e-3, None)
}
ARMS = EQUAL_ROLLOUTS | EQUAL_TOKENS | ABLATIONS | BEST | HARD | FOG
APART = COUNTDOWN | DISTINCT | UNTUNED | FORMULA
"""These are made a seed at a time, and not by a sweep."""
APART |= TUNED_MAZE | WRITING | OWN_DATA | MAZE_RATES
ARMS |= APART
