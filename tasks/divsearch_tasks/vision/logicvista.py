"""LogicVista (Xiao et al., 2024)."""

from divsearch import LeftOut, Upstream, row_field
from divsearch_tasks.vision.base import VisionTask
from divsearch_tasks.vision.forms import letters_of
from divsearch_tasks.vision.rows import Item, Row, images, inline_options, text_of, texts_of


class LogicVistaTask(VisionTask):
    """Puzzles of logic in images. Where several options are right, all must be named."""

    name = "logicvista"
    export_name = "LogicVista"

    def upstream(self) -> Upstream:
        return Upstream(
            hub_id="lscpku/LogicVista",
            files={"test": ["data/test-*.parquet"]},
            other_layouts=[{"test": ["dataset.json"]}, {"test": ["LogicVista.tsv"]}],
        )

    def item(self, row: Row) -> Item | LeftOut:
        if "answer" in row and not text_of(row, "answer"):  # v1_382, whose question is blank too.
            return LeftOut("the answer is blank")
        question, skills = row_field(row, "question", str), texts_of(row, "skill")
        answer = row_field(row, "answer", str).strip()
        is_lettered = letters_of(answer.upper())
        return Item(
            question=question,
            form="choices" if is_lettered else "maths",
            options=inline_options(question) if is_lettered else {},
            answer=is_lettered or answer,
            images=images(row, "image", "imagename"),
            categories={"skill": skills},
            columns={"skill": ", ".join(skills)},
        )
