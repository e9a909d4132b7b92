"""HallusionBench (Guan et al., 2024). A family is a set of figures, asked the same questions."""

import math
from collections.abc import Mapping, Sequence

from divsearch import FieldError, Problem, Upstream, row_field
from divsearch_tasks.vision.base import VisionTask
from divsearch_tasks.vision.rows import Item, Row, images, text_of

KEYS = ("category", "subcategory", "visual_input", "set_id", "figure_id", "question_id")
"""Joined by underscores, they are VLMEvalKit's index."""
WORDS = {"1": "Yes", "0": "No", "yes": "Yes", "no": "No"}


class HallusionBenchTask(VisionTask):
    """Yes-or-no questions on illusions and edited figures, scored by question, figure and pair."""

    name = "hallusionbench"
    export_name = "HallusionBench"
    official_score = "mean"
    mean_of_scores = ("aAcc", "fAcc", "qAcc")

    def upstream(self) -> Upstream:
        return Upstream(
            hub_id="lmms-lab-encoder/HallusionBench",
            files={"test": ["data/image-*.parquet", "data/non_image-*.parquet"]},
            other_layouts=[{"test": ["HallusionBench.json"]}, {"test": ["HallusionBench.tsv"]}],
            picture_folders=["hallusion_bench"],
        )

    def item(self, row: Row) -> Item:
        keys = _keys(row)
        category, subcategory, visual_input, set_id, *_ = keys
        field = "gt_answer" if "gt_answer" in row else "answer"
        if (answer := WORDS.get(row_field(row, field, str).strip().lower())) is None:
            raise FieldError(field, "is none of 1, 0, Yes and No")
        kind = f"{category}_{subcategory}"
        return Item(
            question=row_field(row, "question", str),
            form="yes-no",
            answer=answer,
            images=[] if visual_input == "0" else images(row, "image", "filename"),
            categories={"category": category, "subcategory": kind},
            family=f"{kind}_{set_id}",
            columns={"index": "_".join(keys), "category": category, "l2-category": kind},
        )

    def export_reply(self, problem: Problem, reply: str) -> str | None:
        """VLMEvalKit drops questions with no image. Given one, it would count it as a figure."""
        return reply if problem.images else None

    def family_scores(
        self, family: Sequence[Problem], chances: Sequence[float]
    ) -> Mapping[str, Sequence[float]]:
        figures: dict[str, list[float]] = {}
        questions: dict[str, list[float]] = {}
        for problem, chance in zip(family, chances, strict=True):
            *_, figure, question = problem.gold["columns"]["index"].split("_")
            questions.setdefault(question, []).append(chance)
            if problem.images:
                figures.setdefault(figure, []).append(chance)
        return {
            "aAcc": chances,
            "fAcc": list(map(math.prod, figures.values())),
            "qAcc": list(map(math.prod, questions.values())),
        }


def _keys(row: Row) -> list[str]:
    if "set_id" in row or "index" not in row:
        return [row_field(row, key, str).strip() for key in KEYS]
    keys = text_of(row, "index").split("_")
    if len(keys) != len(KEYS):
        raise FieldError("index", "is not like VD_illusion_1_0_0_0")
    return keys
