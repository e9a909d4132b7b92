"""What a reader must know to read a comparison rightly."""

from collections.abc import Sequence
from typing import Any

from divsearch.core.wording import counted
from divsearch.registry.settings import settings_in_words
from divsearch.report.arms import Arm, is_across_seeds


def problem_notes(arms: Sequence[Arm]) -> list[str]:
    """What the models have trained on, and which have had no RL."""
    notes = []
    if seen := len(arms[0].first.left_out):
        notes.append(
            f"The table leaves out {counted(seen, 'problem')} that a model trained on, or whose "
            "family it did."
        )
    elif any(each.trained_on for arm in arms for each in arm.evaluations):
        notes.append("Every problem is in a model's training data, so these are no test scores.")
    if starts := [a.label for a in arms if (a.first.result["run"] or {}).get("steps") == 0]:
        notes.append(f"{', '.join(starts)}: the format warm-up alone, before any RL.")
    return notes


def choice_notes(arms: Sequence[Arm]) -> list[str]:
    """What was chosen on validation, for each seed in turn, and the kind of draws."""
    notes = []
    for arm in arms:
        choices = [each.result["choice"] for each in arm.evaluations if each.result["choice"]]
        if chosen := "; ".join(filter(None, (settings_in_words(c["chosen"]) for c in choices))):
            notes.append(f"For {arm.label}, {choices[0]['metric']} on validation chose {chosen}.")
    kinds = {each.draws for arm in arms for each in arm.evaluations}
    if len(kinds) == 1 and "independent" not in kinds:  # Otherwise a label or a choice says so.
        notes.append(f"The draws are {kinds.pop()}.")
    return notes


def star_notes(arms: Sequence[Arm], rows: Sequence[dict[str, Any]]) -> list[str]:
    """Luck in training can earn a star, unless each trained side has several seeds."""
    labels = [
        arm.label
        for arm, row in zip(arms, rows, strict=True)
        if any(gap["significant"] for gap in row["differences"].values())
        and not is_across_seeds(arm, arms[0])
    ]
    note = (
        f"* For {', '.join(labels)}, a star is a difference between these two models, and not "
        "between methods: another training seed may undo it. To compare methods, train each with "
        "three or more values of --seed, and name all the runs."
    )
    return [note] if labels else []
