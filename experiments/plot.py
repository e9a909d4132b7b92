"""Draws the README's plot from the stored evaluations on Countdown.

python -m experiments.plot
"""

from pathlib import Path

from divsearch.report.plots import GREY, Plot, add_legend, colour_of, new_axes, styled
from experiments.arms import ARMS, COUNTDOWN_LABELS
from experiments.stored import Stored

FILE = Path(__file__).parents[1] / "docs" / "images" / "countdown.svg"
KS = (1, 2, 4, 8, 16)
STYLES = {
    "countdown-group-vpo-tuned": (colour_of(2), "-"),
    "countdown-grpo-tuned": (colour_of(1), "-"),
    "countdown-before": (GREY, ":"),
}


def countdown() -> Plot:
    """Each line is the seeds' mean, in a band from the lowest seed to the highest."""
    with styled():
        figure, axes = new_axes("samples, k", "pass@k")
        lines = {}
        for name, (colour, dash) in STYLES.items():
            arm = Stored.of(name, ARMS[name].stored_seeds)
            seeds = [arm.values_SP(f"pass@{k}").mean(axis=1) for k in KS]
            lows, highs = ([pick(own) for own in seeds] for pick in (min, max))
            axes.fill_between(KS, lows, highs, color=colour, alpha=0.15, lw=0)
            means = [own.mean() for own in seeds]
            (lines[COUNTDOWN_LABELS[name]],) = axes.plot(KS, means, color=colour, ls=dash)
        axes.set_xscale("log")
        axes.set_xticks(KS, map(str, KS))
        axes.minorticks_off()
        axes.set(ylim=(0, None), title="SmolLM2-135M on Countdown")
        add_legend(axes, lines)
    return Plot("countdown", "search", "pass@k", figure)


if __name__ == "__main__":
    FILE.write_bytes(countdown().saved("svg"))
