"""Writes the tables of the results pages and the README from the stored evaluations.

python -m experiments.page
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from divsearch.config.metrics import REWARD_DIVERSITY
from divsearch.core.arrays import Floats
from divsearch.search.intervals import (
    ANY_SCORE,
    TAIL,
    Interval,
    Scale,
    mean_interval,
    pooled_interval,
)
from divsearch.search.stars import Claim, stars
from experiments.arms import (
    ABLATIONS,
    ARMS,
    BEST,
    COUNTDOWN,
    COUNTDOWN_LABELS,
    DISTINCT,
    EQUAL_ROLLOUTS,
    EQUAL_TOKENS,
    FOG,
    FORMULA,
    HARD,
    MAZE_RATES,
    OWN_DATA,
    SEEDS,
    TUNED_MAZE,
    UNTUNED,
    WRITING,
)
from experiments.stored import KS, METRICS, Stored, place

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "docs" / "results.md", ROOT / "docs" / "maze-results.md", ROOT / "README.md")
TABLE = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
HEADINGS = [metric.replace("reward-diversity", "Diversity") for metric in METRICS]
COMPARED = ("best@1", "best@3", "best@30")
PASSES = ("pass@1", "pass@4", "pass@16")


@dataclass(frozen=True)
class Lead:
    """A cell that holds a paired difference."""

    terms: Sequence[Floats]
    scale: Scale

    def interval(self, tail: float = TAIL) -> Interval:
        return pooled_interval(self.terms, range(self.terms[0].shape[1]), self.scale, tail)

    def claim(self) -> Claim:
        gaps_P = np.sum([term_SP.mean(axis=0) for term_SP in self.terms], axis=0)
        return Claim(gaps_P, lambda tail: self.interval(tail).excludes_zero)

    def text(self, is_bold: bool) -> str:
        found, mark = self.interval(), "**" * is_bold
        value, low, high = map(_signed, np.array([found.value, found.low, found.high], dtype=float))
        return f"{mark}{value}{mark} ({low}, {high})"


Row = Sequence[str | Lead]


def current_page(page: Path) -> str:
    on_mazes = (tuned_maze, rates, levels, leads, tokens, ablations, best, hard, fog)
    on_countdown = (pretrained, countdown, distinct, untuned)
    on_others = (formula, writing, spreadsheets)
    tables = {maker.__name__: maker for maker in (*on_mazes, *on_countdown, *on_others)}
    text = page.read_text(encoding="utf-8")
    return TABLE.sub(lambda found: found[1] + tables[found[2]]() + found[3], text)


def tuned_maze() -> str:
    pairs = [(f"group-vpo-tuned-{k}", f"grpo-tuned-{k}") for k in (3, 30)]
    return _study(["starter", *TUNED_MAZE], pairs, COMPARED)


def rates() -> str:
    arms = [_stored(name) for name in MAZE_RATES]
    names = [name.partition("-lr-")[2] for name in MAZE_RATES]
    rows = [[m, *(_share(arm.values_SP(m).mean()) for arm in arms)] for m in ("best@1", "best@3")]
    return _table(["Learning rate", *names], rows)


def writing() -> str:
    """The last column is of the same replies, under another rule for which are the same."""
    metrics = ("best@1", "distinct@8", "utility@8")
    by_ngrams = {name: _stored(f"{name}-ngram") for name in WRITING if _stored(name).runs}
    rows: list[Row] = []
    for name in by_ngrams:
        arm = _stored(name)
        means = [*(arm.values_SP(m) for m in metrics), by_ngrams[name].values_SP(metrics[-1])]
        rows.append([f"`{name}`", *(_share(each.mean()) for each in means), str(len(arm.runs))])
    for other in filter(by_ngrams.__contains__, ("writing-before", "writing-grpo")):
        leads = _leads(_stored("writing-novelty"), _stored(other), metrics)
        leads += _leads(by_ngrams["writing-novelty"], by_ngrams[other], metrics[-1:])
        rows.append([f"`writing-novelty`, less `{other}`", *leads])
    return _table(["", *metrics, "utility@8 by `ngram`", "Seeds"], rows)


def spreadsheets() -> str:
    """VPO's gain is over its format warm-up too, which is no work of the method's."""
    rows: list[Row] = []
    for name, arm in OWN_DATA.items():
        own, before = _stored(name), _stored(f"{arm.task}-before")
        if not place(alone := f"{name}-warm-up", 0).exists():
            rows.append(_gain(name, own, before))
            continue
        warmed = Stored.of(alone, (0,))
        rows += [_gain(alone, warmed, before), _gain(name, own, before)]
        rows.append([f"`{name}`, less its warm-up", "", "", *_leads(own, warmed, ("best@3",))])
    return _table(["", "best@1", "best@3", "Gain in best@3", "Entropy kept", "Cut off"], rows)


def _gain(name: str, arm: Stored, before: Stored) -> Row:
    means = (_share(arm.values_SP(metric).mean()) for metric in ("best@1", "best@3"))
    gain = [""] if arm == before else _leads(arm, before, ("best@3",))
    entropies, counts = arm.runs[0].get("entropy"), arm.results[0]["counts"]
    kept = f"{entropies[-1] / entropies[0]:.0%}" if entropies else ""
    return [f"`{name}`", *means, *gain, kept, f"{counts['truncated'] / sum(counts.values()):.0%}"]


def pretrained() -> str:
    rows, ours = [], _stored("countdown-group-vpo-tuned")
    for name, label in COUNTDOWN_LABELS.items():
        arm = _stored(name)
        # None is bold, since these are a choice among the comparisons of `countdown`.
        lead = [] if arm == ours else [_leads(ours, arm, PASSES[-1:])[0].text(is_bold=False)]
        rows.append([label, *(_share(arm.values_SP(metric).mean()) for metric in PASSES), *lead])
    return _table(["", *PASSES, "group-vpo's lead at 16, with its 95% interval"], rows)


def levels() -> str:
    rows = []
    for name in EQUAL_ROLLOUTS:
        arm = Stored.of(name, SEEDS)
        seeds = " ".join(map(_share, arm.values_SP("best@30").mean(axis=1)))
        rows.append([f"`{name}`", *_figures(_means(arm)), seeds, *_cost(arm)])
    rows += _references(Stored.of("starter", SEEDS))
    return _table(["", *HEADINGS, "best@30 by seed", "Steps", "Tokens trained on"], rows)


def leads() -> str:
    grpo = Stored.of("grpo", SEEDS)
    rows: list[Row] = [
        [f"`{name}`", *_leads(Stored.of(name, SEEDS), grpo)]
        for name in EQUAL_ROLLOUTS
        if name != "grpo"
    ]
    return _table(["Less `grpo`", *COMPARED], rows)


def tokens() -> str:
    grpo = Stored.of("grpo", SEEDS)
    arms = {name: Stored.of(name, SEEDS) for name in EQUAL_TOKENS}
    rows: list[Row] = [[f"`{name}`", *_cost(arm), *_leads(arm, grpo)] for name, arm in arms.items()]
    return _table(["Less `grpo`", "Steps", "Tokens trained on", *COMPARED], rows)


def ablations() -> str:
    rows: list[Row] = []
    for name, ablation in ABLATIONS.items():
        ((key, value),) = ablation.options.items()
        arm, usual = (Stored.of(each, ARMS[name].seeds) for each in (name, str(ablation.method)))
        diversity = f"{arm.values_SP('reward-diversity').mean():.2f}"
        rows.append([f"`{ablation.method}`, `{key}={value}`", *_leads(arm, usual), diversity])
    return _table(["Less the method's defaults", *COMPARED, "Diversity"], rows)


def best() -> str:
    return _table(["", *HEADINGS], _one_seed(BEST))


def hard() -> str:
    pairs = (("hard-vpo", "hard-grpo"), ("hard-group-vpo", "hard-vpo"))
    leads: list[Row] = [
        [f"`{a}`, less `{b}`", *_leads(_stored(a), _stored(b), METRICS)] for a, b in pairs
    ]
    return _table(["", *HEADINGS], [*_one_seed(HARD), *leads, *_references(_stored("hard-vpo"))])


def fog() -> str:
    pairs = [(name, "fog-starter") for name in FOG if name != "fog-starter"]
    pairs += [("fog-mupo", "fog-grpo"), ("fog-group-vpo", "fog-grpo")]
    return _study(FOG, pairs, COMPARED)


def countdown() -> str:
    others = ("countdown-grpo-tuned", "countdown-before")
    return _study(COUNTDOWN, [("countdown-group-vpo-tuned", other) for other in others], PASSES)


def distinct() -> str:
    grpo, ours = DISTINCT
    return _study(DISTINCT, [(ours, grpo)], PASSES[1:])


def untuned() -> str:
    return _study(UNTUNED, [("countdown-mupo", "countdown-grpo")], PASSES)


def formula() -> str:
    pairs = [("formula-group-vpo", other) for other in ("formula-grpo", "formula-before")]
    return _study(FORMULA, pairs, ("best@1", "best@4", "best@16"))


def _study(names: Iterable[str], pairs: Iterable[tuple[str, str]], metrics: Sequence[str]) -> str:
    """Each arm's means, and then the paired differences."""
    rows: list[Row] = []
    for name in names:
        arm = _stored(name)
        means = (_share(arm.values_SP(metric).mean()) for metric in metrics)
        rows.append([f"`{name}`", *means, str(len(arm.runs)), *_cost(arm)])
    rows += [[f"`{a}`, less `{b}`", *_leads(_stored(a), _stored(b), metrics)] for a, b in pairs]
    return _table(["", *metrics, "Seeds", "Steps", "Tokens trained on"], rows)


def _stored(name: str) -> Stored:
    """With the seeds that have been run, which a table counts."""
    seeds = ARMS[name.removesuffix("-ngram")].stored_seeds
    return Stored.of(name, [seed for seed in seeds if place(name, seed).exists()])


def _one_seed(names: Iterable[str]) -> list[list[str]]:
    """Each figure with its interval over the problems."""
    rows = []
    for name in names:
        arm = Stored.of(name, (0,))
        bounded = (map(_share, _bounded(arm.values_SP(metric)[0], metric)) for metric in METRICS)
        rows.append([f"`{name}`", *(f"{value} ({low}, {high})" for value, low, high in bounded)])
    return rows


def _bounded(values_P: Floats, metric: str) -> Floats:
    found = mean_interval(values_P, range(len(values_P)), _scale(metric))
    return np.array([found.value, found.low, found.high], dtype=float)


def _references(arm: Stored) -> list[list[str]]:
    result = arm.results[0]
    return [
        ["Wall-blind baseline", *_figures(result["baseline"])],
        ["Exact ceiling", *[_share(result["ceiling"])] * len(KS)],
    ]


def _means(arm: Stored) -> dict[str, float]:
    return {metric: arm.values_SP(metric).mean() for metric in METRICS}


def _leads(arm: Stored, other: Stored, metrics: Sequence[str] = COMPARED) -> list[Lead]:
    return [Lead([arm.values_SP(m), -other.values_SP(m)], _scale(m)) for m in metrics]


def _scale(metric: str) -> Scale:
    is_score = metric not in (REWARD_DIVERSITY, "distinct@8")
    return ANY_SCORE if is_score else Scale(0, is_score=False)


def _figures(values: Mapping[str, float]) -> list[str]:
    return [*(_share(values[metric]) for metric in METRICS[:-1]), f"{values[METRICS[-1]]:.2f}"]


def _cost(arm: Stored) -> list[str]:
    tokens = arm.cost("tokens")
    return [
        f"{arm.cost('steps'):.0f}",
        f"{tokens / 1e6:.2f}M" if tokens > 5e4 or not tokens else f"{tokens / 1e3:.0f}k",
    ]


def _share(value: float) -> str:
    return f"{value:.3f}".removeprefix("0")


def _signed(value: float) -> str:
    return ("−" if value < 0 else "+") + _share(abs(value))


def _table(headings: Sequence[str], rows: Sequence[Row]) -> str:
    """A difference is in bold where `compare` would give it a star, among the table's others."""
    claims = [cell.claim() for row in rows for cell in row if isinstance(cell, Lead)]
    bold = iter(stars(claims, range(len(claims[0].gaps_P))) if claims else ())
    texts = ([c.text(next(bold)) if isinstance(c, Lead) else c for c in row] for row in rows)
    filled = ([*row, *[""] * (len(headings) - len(row))] for row in texts)
    lines = [headings, ["---"] * len(headings), *filled]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(current_page(path), encoding="utf-8")
