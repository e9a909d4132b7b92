"""Geometry3K (Lu et al., 2021), as open questions. That is how the MUPO paper asks them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from divsearch import ImagePart, LeftOut, Problem, Upstream, row_field
from divsearch_tasks.vision.base import VisionTask
from divsearch_tasks.vision.rows import Item, Row, images, lettered, right_letter, text_of, texts_of


class Geometry3kTask(VisionTask):
    """Plane geometry with diagrams. Its validation and test problems together are the test."""

    name = "geometry3k"

    def upstream(self) -> Upstream:
        parts = {"train": "train", "its validation": "validation", "its test": "test"}
        folders = parts | {"its validation": "val"}
        return Upstream(
            hub_id="hiyouga/geometry3k",
            files={part: [f"data/{name}-*.parquet"] for part, name in parts.items()},
            other_layouts=[
                {part: [f"{name}/*/data.json"] for part, name in folders.items()},
                {"test": ["data.json"]},
                {"test": ["Geometry3[kK]*.tsv"]},
            ],
        )

    def item(self, row: Row) -> Item:
        if "problem_text" not in row:
            question = row_field(row, "problem" if "problem" in row else "question", str)
            answer = row_field(row, "answer", str)
            return Item(question=question, form="maths", answer=answer, images=images(row))
        options = lettered(row, "choices")
        return Item(
            question=text_of(row, "annotat_text") or row_field(row, "problem_text", str),
            form="maths",
            answer=options[right_letter(row, options)],
            images=[ImagePart("img_diagram.png")],
            categories={
                "shape": texts_of(row, "problem_type_graph"),
                "goal": texts_of(row, "problem_type_goal"),
            },
        )

    def carve(
        self, parts: Mapping[str, Sequence[Problem]], *, is_upstream: bool
    ) -> Mapping[str, Iterable[Problem | LeftOut]]:
        names = {"its validation": "validation", "its test": "test"}
        splits: dict[str, Iterable[Problem]] = {
            n: own for n, own in parts.items() if n not in names
        }
        if published := [part for part in names if part in parts]:
            splits["test"] = (
                replace(problem, id=f"{names[part]}-{problem.id}")
                for part in published
                for problem in parts[part]
            )
        return splits
