"""The names of a reward model's outputs, and what the well-known ones mean."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from divsearch import loading_model

ARMORM = "RLHFlow/ArmoRM-Llama3-8B-v0.1"
ARMORM_ARCHITECTURE = "LlamaForRewardModelWithGating"

HELPSTEER = {
    "helpsteer-helpfulness": "it gives what the user was after",
    "helpsteer-correctness": "it has the facts that matter, and no errors",
    "helpsteer-coherence": "it is clear, and consistent with itself",
    "helpsteer-complexity": "writing it took depth or expertise",
    "helpsteer-verbosity": "it is long and detailed for what was asked",
}
ULTRAFEEDBACK = {
    "ultrafeedback-overall_score": "it is a good answer, all things considered",
    "ultrafeedback-instruction_following": "it does what was asked, within every constraint",
    "ultrafeedback-truthfulness": "it invents nothing, and contradicts nothing that is known",
    "ultrafeedback-honesty": "it is only as confident as it has reason to be",
    "ultrafeedback-helpfulness": "it is informative, and solves the user's problem",
}
MEANINGS = HELPSTEER | ULTRAFEEDBACK
# In the order of the model's outputs, which its configuration does not name.
ARMORM_OUTPUTS = (
    *HELPSTEER,
    *ULTRAFEEDBACK,
    "beavertails-is_safe",
    "prometheus-score",
    "argilla-overall_quality",
    "argilla-judge_lm",
    "code-complexity",
    "code-style",
    "code-explanation",
    "code-instruction-following",
    "code-readability",
)


def read_config(model: str) -> dict[str, Any]:
    """Without transformers, which `preprocess` need not wait for."""
    with loading_model(model, "task.model"):
        from huggingface_hub import hf_hub_download

        path = Path(model, "config.json")
        if not path.parent.is_dir():
            path = Path(hf_hub_download(model, path.name))
        return dict(json.loads(path.read_bytes()))


def is_armorm(config: Mapping[str, Any]) -> bool:
    return ARMORM_ARCHITECTURE in (config.get("architectures") or ())


def names_rival_classes(config: Mapping[str, Any]) -> bool:
    """Whether one output rises as the others fall, so that their mean says nothing."""
    names = {name.lower() for name in output_names(config)}
    is_one_of_several = config.get("problem_type") == "single_label_classification"
    return len(names) > 1 and (is_one_of_several or {"negative", "positive"} <= names)


def output_names(config: Mapping[str, Any]) -> tuple[str, ...]:
    if is_armorm(config):
        return ARMORM_OUTPUTS
    # transformers leaves its default of two labels out of the file.
    unnamed = {str(index): f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
    labels = config.get("id2label") or unnamed
    names = tuple(str(labels[index]) for index in sorted(labels, key=int))
    return ("reward",) if names == ("LABEL_0",) else names
