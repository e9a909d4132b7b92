"""Cutting a rank's rows into padded micro-batches.

veRL's own cut mixes long rows with short ones and counts no padding, since it expects flash-attn
to pack them. Rows of like length need little padding, and suit any architecture.
"""

from collections.abc import Sequence
from typing import Any

import torch
from verl.utils import tensordict_utils
from verl.utils.device import get_device_name
from verl.workers.engine import utils as stock


def by_length(lengths: Sequence[int], limit: int) -> list[list[int]]:
    """Indices, longest first. With its padding a batch has at most `limit` tokens, or one row."""
    batches: list[list[int]] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batches and (len(batches[-1]) + 1) * lengths[batches[-1][0]] <= limit:
            batches[-1].append(index)
        else:
            batches.append([index])
    return batches


def split_to(batches: Sequence[list[int]], count: int) -> list[list[int]]:
    pieces = list(batches)
    while len(pieces) < count:
        at = pieces.index(largest := max(pieces, key=len))
        pieces[at : at + 1] = largest[: len(largest) // 2], largest[len(largest) // 2 :]
    return pieces


def prepare_micro_batches(data: Any, dp_group: Any, **options: Any) -> tuple[list[Any], Any]:
    """In place of veRL's function of this name."""
    if tensordict_utils.get(data, "use_remove_padding"):
        return stock.prepare_micro_batches(data, dp_group, **options)
    lengths = data["input_ids"].offsets().diff().tolist()
    batches = by_length(lengths, data["max_token_len_per_gpu"])
    # Every pass gathers weights from all the ranks, so each must make as many.
    most = torch.tensor(len(batches), device=get_device_name())
    torch.distributed.all_reduce(most, torch.distributed.ReduceOp.MAX, dp_group)
    batches = split_to(batches, int(most))
    return [tensordict_utils.index_select_tensor_dict(data, rows) for rows in batches], batches
