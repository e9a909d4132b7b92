"""Decoding images, the same way wherever one is shown."""

import base64
import hashlib
import io
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from divsearch.core.errors import UsageError, describe
from divsearch.core.limits import IMAGE_BYTES, IMAGE_PIXELS
from divsearch.core.messages import ImagePart
from divsearch.core.sampling import Sampling

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow knows more, and hands some of them to other programs.
FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF")

Size = tuple[int, int]


class BadImage(ValueError):
    """Its text goes on from the image's name, as in `is not an image`."""


def check_bytes(count: int) -> None:
    if count > IMAGE_BYTES:
        raise BadImage(f"has {count:,} bytes, and the limit is {IMAGE_BYTES:,}")


def decode(content: bytes) -> tuple["Image", str]:
    """Upright RGB, with white behind anything transparent; and the format that its bytes have."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    check_bytes(len(content))
    try:
        with warnings.catch_warnings(action="ignore"):
            opened = Image.open(io.BytesIO(content), formats=FORMATS)
            if opened.width * opened.height > IMAGE_PIXELS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(opened)
    except Image.DecompressionBombError as error:
        raise BadImage(f"has more than {IMAGE_PIXELS:,} pixels, which is the limit") from error
    except UnidentifiedImageError as error:
        raise BadImage(f"is not an image of the kinds {', '.join(FORMATS)}") from error
    except Exception as error:  # Each of Pillow's decoders has its own.
        raise BadImage(f"is damaged ({describe(error)})") from error
    if image.mode.startswith("I;16"):  # Conversion would clip these to 255.
        image = image.convert("I").point(lambda level: level / 257)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    kind = str(opened.format).replace("MPO", "JPEG")
    return image if image.mode == "RGB" else image.convert("RGB"), kind.lower()


def stored_image(part: ImagePart) -> "Image":
    if not part.digest or not Path(part.path).is_file():
        raise unreadable(part, "there is no such file")
    try:
        with Path(part.path).open("rb") as file:
            content = file.read(IMAGE_BYTES)
    except OSError as error:
        raise unreadable(part, describe(error)) from error
    if hashlib.sha256(content).hexdigest() != part.digest:
        raise unreadable(part, "its bytes have changed")
    return decode(content)[0]


def unreadable(part: ImagePart, reason: str) -> UsageError:
    return UsageError(
        f"The prepared image {part.path} cannot be used ({reason}).",
        "Prepare the data again, with `divsearch preprocess --overwrite`.",
    )


def limited_size(part: ImagePart, sampling: Sampling) -> Size:
    assert part.size
    width, height = part.size
    area = width * height
    if sampling.max_pixels and area > sampling.max_pixels:
        scale = math.sqrt(sampling.max_pixels / area)
        return max(1, int(width * scale)), max(1, int(height * scale))
    if sampling.min_pixels and area < sampling.min_pixels:
        scale = math.sqrt(sampling.min_pixels / area)
        return math.ceil(width * scale), math.ceil(height * scale)
    return width, height


def shown_image(part: ImagePart, sampling: Sampling) -> "Image":
    """As a model is given it."""
    image, size = stored_image(part), limited_size(part, sampling)
    return image if image.size == size else image.resize(size)


def data_url(image: "Image", kind: str = "png") -> str:
    file = io.BytesIO()
    image.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
