"""MATH-Vision (Wang et al., 2024)."""

from divsearch import Upstream, row_field
from divsearch_tasks.vision import rows
from divsearch_tasks.vision.base import VisionTask
from divsearch_tasks.vision.rows import Item, Row


class MathVisionTask(VisionTask):
    """Competition problems with figures: the whole test split."""

    name = "mathvision"
    export_name = "MathVision"
    rounded_to = 2

    def upstream(self) -> Upstream:
        others = ("data/test.jsonl", "MathVision.tsv", "data/testmini.jsonl", "MathVision_MINI.tsv")
        return Upstream(
            hub_id="MathLLMs/MathVision",
            files={"test": ["data/test-*.parquet"]},
            other_layouts=[{"test": [pattern]} for pattern in others],
        )

    def item(self, row: Row) -> Item:
        question = row_field(row, "question", str)
        subject = rows.text_of(row, "subject", "category")
        is_worded = "choices" in row  # VLMEvalKit's question holds its options.
        options = rows.lettered(row, "choices" if is_worded else "options")
        return Item(
            question=question,
            text=question if is_worded else rows.with_options(question, options),
            form="choice" if options else "maths",
            options=options,
            answer=rows.right_letter(row, options) if options else row_field(row, "answer", str),
            images=rows.images(row, "decoded_image"),
            categories={"subject": subject, "level": rows.text_of(row, "level")},
            columns={"choices": repr(list(options.values())), "category": subject},
        )
