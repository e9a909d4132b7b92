"""MathVista (Lu et al., 2024)."""

from divsearch import FieldError, Upstream, row_field, row_literal
from divsearch_tasks.vision.base import VisionTask
from divsearch_tasks.vision.forms import Form
from divsearch_tasks.vision.rows import Item, Row, images, lettered, text_of, texts_of, with_options

FORMS: dict[str, Form] = {"integer": "integer", "float": "decimal", "list": "list"}


class MathVistaTask(VisionTask):
    """Mathematics in charts, figures and photographs: the testmini split."""

    name = "mathvista"
    export_name = "MathVista_MINI"

    def upstream(self) -> Upstream:
        return Upstream(
            hub_id="AI4Math/MathVista",
            files={"test": ["data/testmini-*.parquet"]},
            other_layouts=[{"test": ["testmini.json"]}, {"test": ["MathVista_MINI.tsv"]}],
        )

    def item(self, row: Row) -> Item:
        question, answer = row_field(row, "question", str), row_field(row, "answer", str).strip()
        options, kind = lettered(row, "choices"), row_field(row, "answer_type", str)
        about = {**row, **(row_literal(row, "metadata") or {})}
        letter = text_of(row, "answer_option") or _letter_of(answer, options)
        decimals = None
        if kind == "float":  # VLMEvalKit's file has no precision, and the gold shows it.
            decimals = int(row_field(row, "precision", float, len(answer.partition(".")[2])))
        skills = texts_of(about, "skills")
        return Item(
            question=question,
            text=text_of(row, "query") or _worded(row, options, decimals),
            form="choice" if options else FORMS.get(kind, "text"),
            options=options,
            decimals=decimals,
            answer=letter if options else answer if kind in FORMS else answer.lower(),
            images=images(row, "decoded_image"),
            categories={"task": text_of(about, "task"), "skill": skills},
            columns={
                "answer": answer,
                "question_type": "multi_choice" if options else "free_form",
                "answer_type": kind,
                "answer_option": letter,
                "choices": repr(list(options.values())),
                "task": text_of(about, "task"),
                "skills": repr(skills),
            },
        )


def _letter_of(answer: str, options: dict[str, str]) -> str:
    letters = [letter for letter, text in options.items() if text.strip() == answer]
    if options and not letters:
        raise FieldError("answer", f"is {answer!r:.40}, which is none of the choices")
    return letters[0] if letters else ""


def _worded(row: Row, options: dict[str, str], decimals: int | None) -> str:
    question = text_of(row, "question")
    if "answer_option" in row:  # VLMEvalKit's question is the whole prompt already.
        return question
    if unit := text_of(row, "unit"):
        question += f" (Unit: {unit})"
    if decimals is not None:
        question += f"\nRound to {decimals} decimal place{'s' * (decimals != 1)}."
    return with_options(question, options)
