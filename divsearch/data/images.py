"""The images of a data folder, each stored once, with its perceptual hash."""

import hashlib
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from divsearch.core.arrays import Bools
from divsearch.core.errors import UsageError
from divsearch.core.images import BadImage, decode
from divsearch.core.messages import ImagePart
from divsearch.core.problem import Problem
from divsearch.store.folders import home

if TYPE_CHECKING:
    from PIL.Image import Image

SIDE, FREQUENCIES = 64, 16
BITS = FREQUENCIES**2
MOST_DIFFERING_BITS = 20
FLAT = 1.0
"""Grey levels that deviate by less hold only noise."""
AT_ONCE = 256
COSINES = np.cos(np.pi * np.arange(1, FREQUENCIES + 1)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)

IMAGES = "images"
STORED_NAME = re.compile(r"(?P<digest>[0-9a-f]{64})\.[a-z]+")

Find = Callable[[str], bytes | None]


def perceptual_hash(image: "Image") -> str | None:
    """The signs of its lowest frequencies, in hexadecimal. None if too few of them show."""
    grey = np.asarray(image.convert("L").resize((SIDE, SIDE)), dtype=np.float64)
    frequencies = COSINES @ grey @ COSINES.T
    if np.median(np.abs(frequencies)) < FLAT * SIDE / 2:
        return None
    return np.packbits(frequencies > 0).tobytes().hex()


def resemble_any(hashes: Sequence[str], others: Sequence[str]) -> Bools:
    found = np.zeros(len(hashes), dtype=bool)
    if others:
        ours, theirs = _signs(hashes), _signs(others)
        for start in range(0, len(ours), AT_ONCE):
            agreement = (ours[start : start + AT_ONCE] @ theirs.T).max(axis=1)
            found[start : start + AT_ONCE] = agreement >= BITS - 2 * MOST_DIFFERING_BITS
    return found


def _signs(hashes: Sequence[str]) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8))
    return bits.reshape(-1, BITS).astype(np.float32) * 2 - 1


class ImageStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self.missing: dict[str, str] = {}
        """For each name that led to no file, the first row that gave it."""
        self._kept: dict[str, ImagePart] = {}

    @staticmethod
    def unprepared() -> "ImageStore":
        """For rows that are read without `preprocess`."""
        return ImageStore(home() / ".divsearch" / IMAGES)

    def adopt(self, problem: Problem, find: Find, place: str) -> Problem:
        """With its images checked and copied here. `place` says where it was read."""
        if all(part.digest is not None for part in problem.images):
            return problem
        return replace(problem, images=[self._adopt(part, find, place) for part in problem.images])

    def _adopt(self, part: ImagePart, find: Find, place: str) -> ImagePart:
        try:
            content = part.content if part.content is not None else part.path and find(part.path)
            if isinstance(content, bytes):
                return self._keep(content)
        except BadImage as error:
            name = f" {part.path!r:.200}" if part.path else ""
            raise UsageError(
                f"{place}: the image{name} {error}.", "Replace it, or remove that row."
            ) from error
        self.missing.setdefault(part.path, place)
        return ImagePart(part.path, digest="")

    def _keep(self, content: bytes) -> ImagePart:
        digest = hashlib.sha256(content).hexdigest()
        if digest not in self._kept:
            image, kind = decode(content)
            path, temporary = self.folder / f"{digest}.{kind}", self.folder / f".{uuid.uuid4().hex}"
            self.folder.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(content)
            temporary.replace(path)
            self._kept[digest] = ImagePart(
                str(path), digest=digest, size=image.size, likeness=perceptual_hash(image)
            )
        return self._kept[digest]


def image_fields(part: ImagePart) -> dict[str, Any]:
    if part.size is None:
        return {"missing": part.path}
    return {"file": Path(part.path).name, "size": list(part.size), "likeness": part.likeness}


def stored_image(fields: Mapping[str, Any], folder: Path) -> ImagePart:
    if "missing" in fields:
        return ImagePart(fields["missing"], digest="")
    if not (name := STORED_NAME.fullmatch(fields["file"])):
        raise ValueError(f"{fields['file']!r:.80} is not the name of a prepared image")
    width, height = fields["size"]
    return ImagePart(
        str(folder / name[0]),
        digest=name["digest"],
        size=(width, height),
        likeness=fields["likeness"],
    )
