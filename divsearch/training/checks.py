"""What cannot be trained, and why."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from divsearch.core.episode import check_one_answer
from divsearch.core.errors import UsageError
from divsearch.core.estimator import Estimator
from divsearch.core.problem import Problem
from divsearch.core.sampling import Sampling
from divsearch.training.mixture import (
    Part,
)

if TYPE_CHECKING:
    from divsearch.models.source import ModelSource


def check_sampling(sampling: Sampling) -> None:
    if sampling.temperature == 0:
        raise UsageError(
            "At temperature 0 a group's rollouts are all the same, so there is nothing to learn.",
            "Set sampling.temperature above 0.",
        )
    if sampling.draws == "distinct":
        raise UsageError(
            "Distinct draws are not samples of the model, so they would give a wrong gradient.",
            "Train with sampling.draws=stratified, and use distinct draws in `eval`.",
        )


def check_draws_on_verl(sampling: Sampling) -> None:
    if sampling.draws != "independent":
        raise UsageError(
            "veRL's servers draw each reply by itself, so they cannot make stratified draws.",
            "Train with --backend local, or set sampling.draws=independent.",
        )


def check_method_on_verl(method: Estimator) -> None:
    if method.search_blend < 1:
        raise UsageError(
            f"{method.name} draws its groups from a blend of two models' weights, and veRL's "
            "servers hold only the trained ones.",
            "Train with --backend local, on one device.",
        )


def check_replay(method: Estimator, replay_share: float) -> None:
    if method.search_blend < 1 and replay_share:
        raise UsageError(
            f"The replies of {method.name} are not samples of the trained model, so a replayed "
            "one has no probability ratio.",
            "Leave train.replay_share at 0.",
        )


def check_part(part: Part, method: Estimator, replay_share: float) -> None:
    if not part.task.has_scores:
        raise UsageError(
            "Nothing scores these prompts, so training could not tell a good reply from nonsense.",
            part.task.scoring_hint,
        )
    check_one_answer(part.task, method.answers_per_rollout)
    if part.task.has_episodes and replay_share:
        raise UsageError(
            f"An episode of '{part.task.name}' cannot be scored again without its environment.",
            "Leave train.replay_share at 0.",
        )
    for problem in (*part.train, *part.validation):
        method.check_problem(problem)


def check_images_on_verl(source: "ModelSource", problems: Sequence[Problem]) -> None:
    """A micro-batch with no image crashes veRL's Qwen2-VL code, and hangs SmolVLM's ranks."""
    vision, plain = source.chat.vision, [problem for problem in problems if not problem.images]
    if vision and plain and vision.model_type != "qwen3_vl":
        raise UsageError(
            f"Problem '{plain[0].id}' has no image, and veRL cannot train {source.name} on such "
            "a one.",
            "Give every problem an image, use Qwen3-VL, or train with --backend local.",
        )
