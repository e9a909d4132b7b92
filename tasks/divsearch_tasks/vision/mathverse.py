"""MathVerse (Zhang et al., 2024)."""

import json
from collections.abc import Iterable, Mapping, Sequence

from divsearch import Judge, JudgeCase, LeftOut, Problem, Rewards, Upstream, row_field, row_literal
from divsearch_tasks.vision.base import Items, VisionTask
from divsearch_tasks.vision.forms import letters_of
from divsearch_tasks.vision.rows import Item, Row, images, inline_options, text_of

PAPERS_VERSION = "Vision Only"
AGREES = {
    "agrees": "It means the same as the reference answer, though its form or unit may differ."
}


class MathVerseTask(VisionTask):
    """Geometry and functions, with the whole question drawn in the image."""

    name = "mathverse"
    export_name = "MathVerse_MINI_Vision_Only"
    data_options = frozenset({"version"})

    version: str | None = None
    """The `problem_version` to keep. By default Vision Only, or all if the source lacks that."""

    def upstream(self) -> Upstream:
        others = (
            "testmini_version_split/vision_only-*.parquet",
            "testmini.json",
            "MathVerse_MINI_Vision_Only.tsv",
            "MathVerse_MINIVOnly.tsv",
            "testmini_text_only.json",
        )
        return Upstream(
            hub_id="AI4Math/MathVerse",
            files={"test": ["testmini.parquet", "testmini/testmini-*.parquet"]},
            other_layouts=[{"test": [pattern]} for pattern in others],
        )

    def item(self, row: Row) -> Item:
        version, question = row_field(row, "problem_version", str), text_of(row, "question")
        answer, metadata = row_field(row, "answer", str).strip(), row_literal(row, "metadata") or {}
        is_choice = text_of(row, "question_type") != "free-form"
        letter = letters_of(answer) if is_choice else None
        for_judge = text_of(row, "question_for_eval") or question
        return Item(
            question=question,
            text=question or "Answer the question in the image.",
            form="maths" if not letter else "choice" if len(letter) == 1 else "choices",
            # Reading may use the options' texts. No prompt shows these.
            options=inline_options(for_judge) if letter else {},
            answer=answer,
            images=[] if version == "Text Only" else images(row),
            categories={"version": version}
            | {n: metadata.get(n, "") for n in ("subject", "subfield")},
            columns={
                "question_for_eval": for_judge,
                "problem_version": version,
                "metadata": json.dumps(metadata),
            },
        )

    def carve(
        self, parts: Mapping[str, Sequence[Problem]], *, is_upstream: bool
    ) -> Mapping[str, Iterable[Problem | LeftOut]]:
        version = self.version or PAPERS_VERSION
        label, other = f"version: {version}", LeftOut(f"of another version than {version}")
        if not self.version and not any(
            label in p.categories for own in parts.values() for p in own
        ):
            return parts
        return {n: (p if label in p.categories else other for p in own) for n, own in parts.items()}

    def score_batch(self, items: Items) -> list[Rewards | Exception]:
        """An open answer that the rules find wrong may be right in other words or units."""
        verdicts = super().score_batch(items)
        doubts = {
            index: JudgeCase(p.gold["columns"]["question_for_eval"], stated, p.gold["answer"])
            for index, ((p, answer), own) in enumerate(zip(items, verdicts, strict=True))
            if self.judge and p.data["form"] == "maths"
            if not isinstance(own, Exception) and not own["correctness"]
            if (stated := self._stated(p, answer))
        }
        ratings = Judge(self.judge).rate(list(doubts.values()), AGREES, (0, 1)) if doubts else []
        for index, rating in zip(doubts, ratings, strict=True):
            verdicts[index] = (
                rating
                if isinstance(rating, Exception)
                else self.with_correctness(items[index][1], rating["agrees"] == 1)
            )
        return verdicts
