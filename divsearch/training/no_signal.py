"""Stopping a run that has nothing to learn from, and saying why."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from divsearch.core.errors import DivsearchError
from divsearch.core.rollout import Rollout
from divsearch.training.plan import Plan

SHOWN_CHARACTERS = 400


def has_no_signal(history: Sequence[Mapping[str, Any]]) -> bool:
    return all(line["no_signal"] == 1 for line in history)


def no_signal_error(
    plan: Plan, history: Sequence[Mapping[str, Any]], sample: Rollout
) -> DivsearchError:
    cause, fix = explain(plan, history)
    text = sample.text
    shown = f"{text[:SHOWN_CHARACTERS]!r}{'…' * (len(text) > SHOWN_CHARACTERS)}"
    return DivsearchError(
        f"The first {len(history)} steps gave nothing to learn from, so the run stops: {cause}.",
        f"{fix} To go on regardless, add --resume --set train.no_signal_steps=0.\n"
        f"A sample reply: {shown}",
    )


def explain(plan: Plan, history: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
    """The cause, as a clause, and the fix."""

    def mean(key: str) -> float:
        return float(np.mean([line.get(key) or 0 for line in history]))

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
            else "Leave train.format_steps at its default, so that the format is taught first.",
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
