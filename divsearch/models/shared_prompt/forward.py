"""The training pass over a group, with its prompt computed once, and whether a model allows it."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from divsearch.core.errors import describe
from divsearch.models.shared_prompt.attention import (
    SHARED_ATTENTION,
    MergedReplies,
    Sequences,
    packed_logits,
    padded_indices,
)
from divsearch.models.token_groups import TokenGroup
from divsearch.models.vision.prompts import ImageInputs

MERGING_DEVICES = ("cpu",)

PROBE = (
    TokenGroup((1, 2, 3, 4, 5), ((6, 7, 8), (9, 3), (4, 1, 2, 7))),
    TokenGroup((7, 5), ((2, 9, 8), (6,))),
)
# Of the root-mean-square difference between the two paths' logits, relative to their spread.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}


class _Branches:
    """The prompts, then the replies. A reply attends to its prompt and to its own past."""

    def __init__(self, groups: Sequence[TokenGroup], device: torch.device) -> None:
        # A reply's last token predicts nothing, so it is not fed.
        fed = [reply[:-1] for group in groups for reply in group.replies]
        owners_R = np.repeat(np.arange(len(groups)), [len(group.replies) for group in groups])
        lengths_P = np.array([len(group.prompt) for group in groups])
        prompts_PL, in_prompt_PL = padded_indices(lengths_P)
        lengths_R = np.array([len(reply) for reply in fed])
        replies_RL, in_reply_RL = padded_indices(lengths_R, lengths_P.sum())
        count, longest = replies_RL.shape

        tokens = [*chain.from_iterable(group.prompt for group in groups), *chain.from_iterable(fed)]
        inputs = ImageInputs.of([group.prompt for group in groups], device)
        self.pixels = inputs.pixels
        of_prompts, next_P = inputs.packed_positions(lengths_P)
        of_replies = (next_P[owners_R, None] + np.arange(longest))[in_reply_RL]
        positions = np.hstack([of_prompts, np.tile(of_replies, (*of_prompts.shape[:-1], 1))])
        prompt_ends_R = (np.cumsum(lengths_P) - 1)[owners_R]
        predicts_RL = np.column_stack([np.ones(count, dtype=bool), in_reply_RL])
        predictors = np.column_stack([prompt_ends_R, replies_RL])[predicts_RL]
        self.tokens_T = torch.tensor(tokens, device=device)
        self.positions_T = torch.as_tensor(positions, device=device)
        self.predictors = torch.as_tensor(predictors, device=device)

        self._parts: list[Sequences | MergedReplies] = [Sequences(prompts_PL, in_prompt_PL, device)]
        if longest and device.type in MERGING_DEVICES:
            self._parts.append(MergedReplies(lengths_P, lengths_R, owners_R))
        elif longest:  # One fused kernel, on keys gathered for each reply.
            sees_prompt = torch.as_tensor(in_prompt_PL[owners_R], device=device)[:, None, None]
            sees_own = torch.ones(longest, longest, dtype=torch.bool, device=device).tril()
            mask = torch.cat(
                [sees_prompt.expand(-1, 1, longest, -1), sees_own.expand(count, 1, -1, -1)], dim=-1
            )
            keys_RL = np.column_stack([prompts_PL[owners_R], replies_RL])
            self._parts.append(Sequences(replies_RL, in_reply_RL, device, (keys_RL, mask)))

    def attend(
        self, layer: object, query_THC: Tensor, key_TJC: Tensor, value_TJC: Tensor, scale: float
    ) -> Tensor:
        return torch.cat(
            [part.attend(query_THC, key_TJC, value_TJC, scale) for part in self._parts]
        )


def shared_reply_logits(model: Any, groups: Sequence[TokenGroup], device: torch.device) -> Tensor:
    """(T, V) for the replies' tokens in order. The model must be set to the shared attention."""
    layout = _Branches(groups, device)
    return packed_logits(
        model, layout, layout.tokens_T, layout.positions_T, layout.predictors, **layout.pixels
    )


def plain_reply_logits(model: Any, groups: Sequence[TokenGroup], device: torch.device) -> Tensor:
    """The same from a row for each reply, as any architecture can give them."""
    pairs = [(group.prompt, reply) for group in groups for reply in group.replies]
    rows = [torch.tensor([*prompt, *reply[:-1]]) for prompt, reply in pairs]
    tokens_RL = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(device)
    # Masks come from lengths, never from ids: the pad token is often the stop token too.
    offsets_L = torch.arange(tokens_RL.shape[1], device=device)
    real_RL = offsets_L < torch.tensor([len(row) for row in rows], device=device)[:, None]
    firsts_R = torch.tensor([len(prompt) - 1 for prompt, _ in pairs], device=device)
    pixels = ImageInputs.of([p for p, _ in pairs], device).plain_arguments(tokens_RL, model.config)
    logits_RLV = model(
        input_ids=tokens_RL, attention_mask=real_RL.long(), use_cache=False, **pixels
    ).logits
    return logits_RLV[real_RL & (offsets_L >= firsts_R[:, None])]


def enable_sharing(model: Any) -> str | None:
    """Switches the model to shared attention, or leaves it as it was and says why."""
    if reason := _declared_obstacle(model):
        return reason
    stock = model.config.get_text_config()._attn_implementation
    with torch.no_grad():
        expected = plain_reply_logits(model, PROBE, model.device).float()
        # No list of architectures stays complete, so the model has to show that it works.
        try:
            _set_attention(model, SHARED_ATTENTION)
            found = shared_reply_logits(model, PROBE, model.device).float()
            gap = (found - expected).square().mean().sqrt() / expected.std()
            if not gap <= TOLERANCES[model.dtype]:
                reason = "a trial gave other logits than the stock model's"
        except Exception as error:
            reason = f"a trial failed with {describe(error)}"
    if reason:
        _set_attention(model, stock)
    return reason


def _set_attention(model: Any, name: str) -> None:
    """A vision tower keeps its own."""
    has_parts = "text_config" in model.config.sub_configs
    model.set_attn_implementation({"text_config": name} if has_parts else name)


def _declared_obstacle(model: Any) -> str | None:
    """What a trial on a few tokens would not show."""
    config = model.config.get_text_config()
    if not model.is_backend_compatible():
        return "its attention cannot be replaced"
    layer_types = set(getattr(config, "layer_types", None) or ())
    if others := layer_types - {"full_attention"}:
        return f"it has {min(others).replace('_', ' ')} layers"
    if not layer_types and getattr(config, "sliding_window", None):
        return "it attends through a sliding window"
    return None
