"""Pictures in the rows that veRL's workers take."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from verl.utils.tensordict_utils import nested_tensor_from_tensor_list

from divsearch.core.rollout import Rollout
from divsearch.models.vision.families import Vision
from divsearch.models.vision.prompts import PicturedPrompt


def picture_fields(rollouts: Sequence[Rollout], vision: Vision) -> dict[str, Any]:
    """A group's rows share one copy of its pixels, though veRL encodes them for each."""
    prompts = {id(rollout.prompt): rollout.prompt for rollout in rollouts}
    pixels = {
        group: prompt.pixels() if isinstance(prompt, PicturedPrompt) else {}
        for group, prompt in prompts.items()
    }
    fields: dict[str, Any] = {
        "multi_modal_inputs": [pixels[id(rollout.prompt)] for rollout in rollouts]
    }
    if vision.merge_size:
        positions = [_positions(rollout, pixels[id(rollout.prompt)]) for rollout in rollouts]
        fields["position_ids"] = nested_tensor_from_tensor_list(positions)
    return fields


def _positions(rollout: Rollout, pixels: dict[str, Tensor]) -> Tensor:
    """Of shape (4, length): veRL wants each token's index above its three positions."""
    positions_4L = np.tile(np.arange(len(rollout.prompt) + len(rollout.mask_T)), (4, 1))
    if isinstance(rollout.prompt, PicturedPrompt):
        own_3L, end = rollout.prompt.positions(pixels), len(rollout.prompt)
        positions_4L[1:, :end] = own_3L[:, :-1]
        positions_4L[1:, end:] += own_3L[:, -1:] - end
    return torch.as_tensor(positions_4L)
