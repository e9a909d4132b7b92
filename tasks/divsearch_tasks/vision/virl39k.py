"""ViRL39K (Wang et al., 2025), on which the MUPO paper trains."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence

from pydantic import NonNegativeInt, PositiveInt

from divsearch import LeftOut, Problem, Upstream, UsageError, row_field
from divsearch_tasks.grading.choices import as_words
from divsearch_tasks.grading.statements import last_box
from divsearch_tasks.vision.base import VisionTask
from divsearch_tasks.vision.forms import Form, letters_of
from divsearch_tasks.vision.rows import Item, Row, images, inline_options, text_of

PAPERS_VALIDATION = 1000


class Virl39kTask(VisionTask):
    """Questions about images with checkable answers, from school to college, for training."""

    name = "virl39k"
    data_options = frozenset({"validation_size", "subset"})

    validation_size: NonNegativeInt | None = None
    """Problems held out of train. By default the paper's 1,000, or a tenth if that is fewer."""
    subset: PositiveInt | None = None
    """Train on this many of the rest. The paper's ablations take 5,000."""

    def upstream(self) -> Upstream:
        return Upstream(hub_id="TIGER-Lab/ViRL39K", files={"train": ["39Krelease.parquet"]})

    def item(self, row: Row) -> Item | LeftOut:
        question, written = text_of(row, "question"), row_field(row, "answer", str).strip()
        # Some boxes are never closed.
        answer = last_box(written) or last_box(written + "}") or written.replace("\\boxed{}", "")
        if not answer:
            return LeftOut("the answer's box is empty")
        form: Form = "yes-no" if as_words(answer) in ("yes", "no") else "maths"
        if letters := letters_of(answer):
            form = "choice" if len(letters) == 1 else "choices"
        return Item(
            question=question,
            form=form,
            options=inline_options(question) if letters else {},
            answer=letters or answer,
            images=images(row),
            categories={"category": text_of(row, "category")},
        )

    def carve(
        self, parts: Mapping[str, Sequence[Problem]], *, is_upstream: bool
    ) -> Mapping[str, Iterable[Problem | LeftOut]]:
        """Both come from one order by content, so every subset has the same validation split, and
        a repeated problem stays on one side of it."""
        train = parts.get("train", ())
        held = min(PAPERS_VALIDATION, len(train) // 10)
        held = 0 if "validation" in parts else held
        held = held if self.validation_size is None else self.validation_size
        if held + (self.subset or 0) > len(train):
            raise UsageError(
                f"Train has {len(train):,} problems, too few for {held:,} of validation and a "
                f"subset of {self.subset or 0:,}.",
                "Lower task.subset or task.validation_size, or prepare a file with --split train.",
            )
        ranks = list(map(_fingerprint, train))
        order = sorted(range(len(train)), key=ranks.__getitem__)
        while 0 < held < len(order) and ranks[order[held]] == ranks[order[held - 1]]:
            held -= 1
        chosen = {"train": order[held:][: self.subset], "validation": order[:held]}
        return {
            **parts,
            **{name: map(train.__getitem__, sorted(rows)) for name, rows in chosen.items() if rows},
        }


def _fingerprint(problem: Problem) -> bytes:
    question = problem.data["question"].replace("<image>", " ").split()
    images = [image.digest or image.path for image in problem.images]
    return hashlib.sha256(json.dumps([question, images]).encode()).digest()
