"""A prompt's tokens, with the images that fill its placeholders."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from divsearch.core.arrays import Ints
from divsearch.core.errors import UsageError
from divsearch.core.images import Size
from divsearch.models.vision.families import Vision


class ImagePrompt(list[int]):
    """The tokens after expansion. Pixels are made only when asked for, and are never kept."""

    def __init__(
        self,
        vision: Vision,
        compact: Sequence[int],
        sizes: Sequence[Size],
        images: Callable[[], Sequence[Image]],
        options: Mapping[str, Any],
    ) -> None:
        super().__init__()
        self.vision, self.images, self.options = vision, images, options
        self.compact = list(compact)
        """With one placeholder for each image, as vLLM takes them."""
        if (count := self.compact.count(vision.image_token)) != len(sizes):
            raise UsageError(
                f"The model's chat template made room for {count} of {len(sizes)} images.",
                "Use a model whose template takes images, in the role that shows them.",
            )
        expansions = (_expansion(vision, size, options) for size in sizes)
        for token in compact:
            self.extend(next(expansions) if token == vision.image_token else [token])

    def pixels(self) -> dict[str, Tensor]:
        return self.vision.pixels(self.images(), self.options)

    def positions(self, pixels: Mapping[str, Tensor]) -> Ints:
        """Of shape (3, length + 1): time, row and column, ending with those of the next token.

        An image's tokens lie on a grid, so the text after it goes on from its longer side.
        """
        positions_3L = np.tile(np.arange(len(self) + 1), (3, 1))
        if not (merge := self.vision.merge_size):
            return positions_3L
        end = 0
        for _, rows, columns in pixels["image_grid_thw"].tolist():
            grid_3N = np.indices((1, rows // merge, columns // merge)).reshape(3, -1)
            start = self.index(self.vision.image_token, end)
            end = start + grid_3N.shape[1]
            positions_3L[:, start:end] = positions_3L[0, start] + grid_3N
            positions_3L[:, end:] -= end - start - 1 - grid_3N.max()
        return positions_3L


def _expansion(vision: Vision, size: Size, options: Mapping[str, Any]) -> Sequence[int]:
    try:
        return vision.expansion(size, options)
    except ValueError as error:
        raise UsageError(
            f"The model cannot take an image of {size[0]} × {size[1]} pixels ({error}).",
            "Pad that image, or remove its row.",
        ) from error


@dataclass(frozen=True)
class ImageInputs:
    """What several prompts' images add to a forward pass."""

    pixels: dict[str, Tensor]
    positions: list[Ints] | None
    """Each prompt's `positions`, if they are not simply its tokens' indices."""

    @staticmethod
    def of(prompts: Sequence[Sequence[int]], device: torch.device) -> "ImageInputs":
        showing = {id(p): p for p in prompts if isinstance(p, ImagePrompt)}
        if not showing:
            return ImageInputs({}, None)
        pixels = {key: prompt.pixels() for key, prompt in showing.items()}
        in_order = [pixels[id(prompt)] for prompt in prompts if id(prompt) in pixels]
        joined = {n: torch.cat([own[n] for own in in_order]).to(device) for n in in_order[0]}
        if not next(iter(showing.values())).vision.merge_size:
            return ImageInputs(joined, None)
        positions = [
            showing[id(prompt)].positions(pixels[id(prompt)])
            if id(prompt) in showing
            else np.tile(np.arange(len(prompt) + 1), (3, 1))
            for prompt in prompts
        ]
        return ImageInputs(joined, positions)

    def packed_positions(self, lengths_P: Ints) -> tuple[Ints, Ints]:
        """Those of the prompts end to end, on one axis or three; and each one's next position."""
        if self.positions is None:
            return np.nonzero(np.arange(lengths_P.max()) < lengths_P[:, None])[1], lengths_P
        packed_3T = np.concatenate([own[:, :-1] for own in self.positions], axis=1)
        return packed_3T, np.array([own[0, -1] for own in self.positions])

    def plain_arguments(self, tokens_RL: Tensor, config: Any) -> dict[str, Tensor]:
        """For a row a prompt, from which the model works out the positions itself."""
        if self.positions is None:
            return self.pixels
        return self.pixels | {"mm_token_type_ids": (tokens_RL == config.image_token_id).long()}
