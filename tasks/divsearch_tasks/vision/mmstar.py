"""MMStar (Chen et al., 2024)."""

from divsearch import Upstream, row_field
from divsearch_tasks.vision import rows
from divsearch_tasks.vision.base import VisionTask
from divsearch_tasks.vision.rows import Item, Row


class MMStarTask(VisionTask):
    """General questions that cannot be answered without the image."""

    name = "mmstar"
    export_name = "MMStar"

    def upstream(self) -> Upstream:
        return Upstream(
            hub_id="Lin-Chen/MMStar",
            files={"test": ["mmstar.parquet"]},
            other_layouts=[{"test": ["MMStar.tsv"]}],
        )

    def item(self, row: Row) -> Item:
        question, listed = row_field(row, "question", str), rows.option_columns(row)
        options = listed or rows.inline_options(question)
        category = rows.text_of(row, "category")
        narrower = rows.text_of(row, "l2_category", "l2-category")
        return Item(
            question=question,
            text=rows.with_options(question, listed),
            form="choice",
            options=options,
            answer=rows.right_letter(row, options),
            images=rows.images(row),
            categories={"category": category, "subcategory": narrower},
            columns={
                **{letter: text for letter, text in options.items() if text},
                "category": category,
                "l2-category": narrower,
            },
        )
