"""What a step logs and shows, and why a run has no signal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from divsearch.config.options import ResolvedTrainOptions
from divsearch.core.errors import DivsearchError
from divsearch.core.estimator import Estimate
from divsearch.core.group import distinct_share, missing_ranked_last, reward_diversity
from divsearch.core.messages import transcript
from divsearch.core.rollout import Ending, Rollout, Status
from divsearch.core.task import Task
from divsearch.core.wording import counted
from divsearch.runner.collect import Attempts
from divsearch.runner.solved import has_solved, unjudged
from divsearch.store.rollout_log import StoredGroup
from divsearch.training.mixture import Part, part_of
from divsearch.training.pacing import Pace
from divsearch.training.plan import Plan

LARGEST_PICTURE = 2000
Metrics = dict[str, float | None]

DISPLAYED = {
    "reward": "reward {:.3f}",
    "diversity": "diversity {:.2f}",
    "entropy": "entropy {:.2f}",
    "lr": "lr {:.1e}",
    "step_kl": "step KL {:.1e}",
    "turns": "turns {:.1f}",
    "unparsed": "unparsed {:.0%}",
    "truncated": "truncated {:.0%}",
    "no_signal": "no signal {:.0%}",
}

SHOWN_CHARACTERS = 400
LARGEST_GAP = 0.1
"""In nats a token. Rounding to bfloat16 gives far less, and wrong weights far more."""


def mean(values: Iterable[float]) -> float | None:
    """None if there are none."""
    listed = list(values)
    return float(np.mean(listed)) if listed else None


def rollout_metrics(batch: Sequence[Attempts]) -> Metrics:
    rollouts = [rollout for attempts in batch for rollout in attempts.rollouts]
    pools = [pool for attempts in batch if len(pool := attempts.pool())]
    fresh = [rollout for rollout in rollouts if not rollout.replayed]
    by_component = defaultdict(list)
    for pool in pools:
        for name, value in zip(
            pool.problem.components, pool.rewards_GMD.mean(axis=(0, 1)), strict=True
        ):
            by_component[name].append(value)
    return {
        "reward": mean(pool.scores_GM.mean() for pool in pools),
        "solved": mean(pool.solved_GM.mean() for pool in pools),
        "diversity": mean(map(reward_diversity, pools)),
        "distinct": mean(map(distinct_share, pools)),
        "entropy": mean(r.entropy for r in rollouts if r.entropy is not None),
        "truncated": mean(rollout.truncated for rollout in rollouts),
        "unparsed": mean(rollout.status is Status.UNPARSED for rollout in rollouts),
        "failed": mean(rollout.failed for rollout in rollouts),
        "rollouts": len(fresh),
        "tokens": _tokens(fresh),
        **{f"reward/{name}": mean(values) for name, values in by_component.items()},
        **_logged_metrics(rollouts),
        **_episode_metrics([rollout for rollout in rollouts if rollout.ending]),
    }


def _logged_metrics(rollouts: Sequence[Rollout]) -> Metrics:
    numbers = defaultdict(list)
    for name, value in (item for rollout in rollouts for item in rollout.logged.items()):
        if isinstance(value, int | float):
            numbers[f"logged/{name}"].append(value)
    return {name: mean(values) for name, values in numbers.items()}


def _episode_metrics(episodes: Sequence[Rollout]) -> Metrics:
    if not episodes:
        return {}
    turns = mean(sum(turn.role == "assistant" for turn in each.turns) for each in episodes)
    shares = {f"ending/{kind}": mean(each.ending is kind for each in episodes) for kind in Ending}
    return {"turns": turns, **shares}


def by_task(plan: Plan, batch: Sequence[Attempts]) -> Metrics:
    """`rollout_metrics`, and in a mixture each data set's own, whose components are not pooled."""
    metrics = rollout_metrics(batch)
    if is_mixed := len(plan.parts) > 1:
        metrics = {key: value for key, value in metrics.items() if not key.startswith("reward/")}
    for part, own, is_judged in _by_part(plan, batch):
        unknown: Metrics = {} if is_judged else {"solved": None}
        metrics |= unknown
        if is_mixed:
            measured = rollout_metrics(own) | unknown
            del measured["entropy"]  # veRL gives it only for a whole step.
            metrics |= {f"task/{part.name}/{key}": value for key, value in measured.items()}
    return metrics


def _by_part(plan: Plan, batch: Sequence[Attempts]) -> Iterator[tuple[Part, list[Attempts], bool]]:
    """Each data set's attempts, and whether "solved" has a meaning for them."""
    for part in plan.parts:
        if own := [a for a in batch if part_of(plan.parts, a.question.problem) is part]:
            yield part, own, has_solved(part.task, [attempts.pool() for attempts in own])


def stored_groups(plan: Plan, batch: Sequence[Attempts], step: int) -> Iterator[StoredGroup]:
    judged = {part.name: is_judged for part, _, is_judged in _by_part(plan, batch)}
    for attempts in batch:
        part = part_of(plan.parts, attempts.question.problem)
        yield _stored_group(part.task, attempts, step, is_judged=judged[part.name])


def _stored_group(task: Task, attempts: Attempts, step: int, *, is_judged: bool) -> StoredGroup:
    """Its line in `rollouts.jsonl`. A missing answer has the rewards that the method saw."""
    problem = attempts.question.problem
    opening = (
        attempts.rollouts[0].opening if task.has_episodes else attempts.question.messages(task)
    )

    def stored(rollout: Rollout) -> dict[str, Any]:
        text = transcript(rollout.turns) if rollout.ending else rollout.text
        return {
            "completion": None if rollout.error else text,
            **({"ending": rollout.ending.value} if rollout.ending else {}),
            "status": rollout.status.value if is_judged else unjudged(rollout.status.value),
            "tokens": rollout.token_count,
            "answers": rollout.answers,
            "rewards": None if rollout.failed else rollout.rewards_MD.round(6).tolist(),
            "advantage": round(rollout.advantage, 6),
            "method": {name: round(value, 6) for name, value in rollout.view.items()},
            **({"logged": rollout.logged} if rollout.logged else {}),
            **({"replayed": True} if rollout.replayed else {}),
            **({"error": rollout.failure} if rollout.failed else {}),
        }

    given = {answer for rollout in attempts.rollouts for answer in rollout.answers if answer}
    picture = task.draw(problem, sorted(given)) if given else None
    return {
        "step": step,
        "id": problem.id,
        **({"picture": picture} if picture and len(picture) <= LARGEST_PICTURE else {}),
        "prompt": transcript(opening),
        "weights": dict(zip(problem.components, problem.weights_D.tolist(), strict=True)),
        "rollouts": list(map(stored, missing_ranked_last(problem, attempts.rollouts))),
    }


def replay_metrics(batch: Sequence[Attempts]) -> Metrics:
    """The generation that replay saved, to set beside `rollouts` and `tokens`."""
    old = [rollout for attempts in batch for rollout in attempts.rollouts if rollout.replayed]
    return {"replayed_rollouts": len(old), "replayed_tokens": _tokens(old)}


def _tokens(rollouts: Iterable[Rollout]) -> int:
    return sum(rollout.token_count or 0 for rollout in rollouts)


def estimate_metrics(estimate: Estimate) -> Metrics:
    silent = [not advantages_G.any() for advantages_G in estimate.advantages]
    return {
        "no_signal": mean(silent) if silent else 1.0,
        **{
            f"method/{name}": float(value) if math.isfinite(value) else None
            for name, value in estimate.diagnostics.items()
        },
    }


def learning_metrics(
    pace: Pace, updates: Sequence[Mapping[str, float]], options: ResolvedTrainOptions
) -> Metrics:
    """Means over a step's updates; None if it made none."""
    keys = ("loss", "grad_norm", "clipped", "sampler_gap", *(["kl"] if options.kl else []))
    found: Metrics = {"lr": mean(update["lr"] for update in updates) or pace.lr}
    if not options.lr:
        measured = [update["step_kl"] for update in updates if "step_kl" in update]
        found["step_kl"] = sum(measured) if measured else None
    if options.entropy_floor:
        found["entropy_bonus"] = pace.entropy_bonus
    return found | {key: mean(update.get(key, 0.0) for update in updates) for key in keys}


def check_finite(loss: float, norm: float) -> None:
    if not math.isfinite(loss + norm):
        raise DivsearchError(
            f"The loss became {loss:g} and its gradient's norm {norm:g}, so the step was not kept.",
            "Train again with a lower train.lr or train.step_kl, or with engine.precision=float32.",
        )


def figures(metrics: Mapping[str, float | None]) -> str:
    shown = [
        form.format(metrics[key]) for key, form in DISPLAYED.items() if metrics.get(key) is not None
    ]
    if metrics.get("failed"):
        shown.append(f"failed {metrics['failed']:.0%}")
    return "  ".join(shown)


def gap_warning(plan: Plan, metrics: Mapping[str, float | None]) -> str | None:
    allowed = LARGEST_GAP if plan.method.search_blend == 1 else math.inf
    if plan.cluster and plan.cluster.gpus:  # vLLM reports probabilities after top-k and top-p.
        allowed += math.inf if plan.sampling.top_k else -math.log(plan.sampling.top_p)
    if (gap := metrics.get("sampler_gap") or 0) <= allowed:
        return None
    return (
        f"at step {metrics['step']} the sampler's and the trainer's log-probabilities differ by "
        f"{gap:.2f} a token, so the replies may not come from the weights that learn. Try "
        "engine.precision=float32, and `divsearch doctor --smoke` with this model."
    )


def has_no_signal(history: Sequence[Mapping[str, Any]]) -> bool:
    return all(line["no_signal"] == 1 for line in history)


def no_signal_error(
    plan: Plan, history: Sequence[Mapping[str, Any]], sample: Rollout
) -> DivsearchError:
    cause, fix = explain(plan, history)
    text = sample.text
    shown = f"{text[:SHOWN_CHARACTERS]!r}{'…' * (len(text) > SHOWN_CHARACTERS)}"
    return DivsearchError(
        f"The first {counted(len(history), 'step')} gave nothing to learn from, so the run stops: "
        f"{cause}.",
        f"{fix} To go on regardless, add --resume --set train.no_signal_steps=0.\n"
        f"A sample reply: {shown}",
    )


def explain(plan: Plan, history: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
    """The cause, as a clause, and the fix."""

    def mean(key: str) -> float:
        return float(np.mean([line.get(key) or 0 for line in history]))

    if (share := mean(f"ending/{Ending.TURNS}")) > 0.5:
        return f"{share:.0%} of episodes ran out of turns", "Raise task.max_turns."
    if (share := mean("truncated")) > 0.5:
        return (
            f"{share:.0%} of replies were cut off at {plan.sampling.max_tokens} tokens",
            "Raise sampling.max_tokens, or ask for shorter replies.",
        )
    if (share := mean("unparsed")) > 0.5:
        return (
            f"{share:.0%} of replies held no answer that the task could read",
            "Use a stronger model, or say more clearly in the prompt what an answer looks like."
            if plan.train.format_steps
            else "Leave train.format_steps at its default, so that a format warm-up comes first.",
        )
    if mean("solved") == 1:
        return "every reply solved its problem", "Train on harder problems."
    if (mean("distinct") * plan.train.group_size * plan.record.answers) < 1.5:
        return "each problem got the same answer every time", "Raise sampling.temperature."
    return (
        f"all of a problem's replies earned the same reward, {mean('reward'):.3g} on average",
        "Check the reward on the sample, give part credit, or use easier problems or a stronger "
        "model.",
    )
