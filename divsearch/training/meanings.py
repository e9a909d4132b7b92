"""What a run measures of its replies' meanings, and by which rule two are the same."""

from collections.abc import Sequence

from divsearch.config.metrics import DISTINCT, UTILITY, TextMetric, text_metrics
from divsearch.config.tree import Config
from divsearch.core.errors import UsageError
from divsearch.core.sameness import Rule
from divsearch.training.mixture import (
    Part,
)


def validation_metrics(config: Config) -> list[TextMetric]:
    named, k = config.train.validate_metrics, config.train.validate_k
    if named is None and config.method and config.method.compares_meanings:
        return [TextMetric(DISTINCT, k), TextMetric(UTILITY, k)]
    if others := [text for text in named or () if not text_metrics([text])]:
        raise UsageError(
            f"train.validate_metrics takes metrics of text, and '{others[0]}' is none.",
            "Use distinct@K, vendi@K, self-bleu@K or utility@K. best@k is always measured.",
        )
    return text_metrics(named or (), [k])


def sameness_rules(config: Config, parts: Sequence[Part]) -> dict[str, Rule]:
    validates = any(metric.compares_meanings for metric in validation_metrics(config))
    compares = validates or (config.method and config.method.compares_meanings)
    return {part.name: config.sameness.rule_for(part.task) for part in parts if compares}
