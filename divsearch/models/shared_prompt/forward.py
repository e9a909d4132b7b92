"""The training pass over a group, with its prompt computed once, and whether a model allows it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from divsearch.core.arrays import Ints
from divsearch.core.errors import describe
from divsearch.models.prefixes import distinct_tokens
from divsearch.models.shared_prompt.attention import PromptAttention, ReplyAttention
from divsearch.models.shared_prompt.layout import SHARED_ATTENTION, Attention, Packed
from divsearch.models.shared_prompt.recurrent import (
    State,
    follow_layouts,
    gated_delta_layers,
    scan,
)
from divsearch.models.token_groups import TokenGroup
from divsearch.models.vision.prompts import ImageInputs

PROBE = (
    TokenGroup((1, 2, 3, 4, 5), ((6, 7, 8), (9, 3), (4, 1, 2, 7))),
    TokenGroup((7, 5), ((2, 9, 8), (6,))),
)
PROBE_WINDOW = 3
# Of the root-mean-square difference between the two paths' logits, relative to their spread.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.1}


class _Branches:
    """The prompts, then the replies. A reply follows its prompt and its own past."""

    def __init__(
        self, lengths_P: Ints, lengths_R: Ints, owners_R: Ints, device: torch.device
    ) -> None:
        self._prompts, fed_R = PromptAttention(lengths_P, device), lengths_R > 0
        self._replies = (
            ReplyAttention(lengths_P, lengths_R[fed_R], owners_R[fed_R], device)
            if fed_R.any()
            else None
        )

    def attend(self, how: Attention, *states: Tensor) -> Tensor:
        of_prompts = self._prompts.attend(how, *states)
        if not self._replies:
            return of_prompts
        return torch.cat([of_prompts, self._replies.attend(how, *states)])

    def recur(self, layer: Any, *states: Tensor) -> Tensor:
        of_prompts, left = scan(layer, self._prompts.rows, None, *states)
        if not (replies := self._replies):
            return of_prompts
        inherited = State(*(each.index_select(0, replies.owners_R) for each in left))
        return torch.cat([of_prompts, scan(layer, replies.rows, inherited, *states)[0]])


def shared_reply_logits(
    model: Any, groups: Sequence[TokenGroup], device: torch.device
) -> tuple[Tensor, Ints]:
    """(U, V), and the row that predicts each of the replies' scored tokens.

    The model must be set to the shared attention.
    """
    # A reply's last token predicts nothing, so it is not fed.
    prompts, fed = [g.prompt for g in groups], [r[:-1] for g in groups for r in g.replies]
    owners_R = np.repeat(np.arange(len(groups)), [len(group.replies) for group in groups])
    lengths_P, lengths_R = (np.array(list(map(len, each))) for each in (prompts, fed))
    images = ImageInputs.of(prompts, device)
    of_prompts, next_P = images.packed_positions(lengths_P)
    replies_T, offsets_T = np.nonzero(np.arange(lengths_R.max()) < lengths_R[:, None])
    of_replies = np.tile(next_P[owners_R[replies_T]] + offsets_T, (*of_prompts.shape[:-1], 1))
    packed = Packed(
        _Branches(lengths_P, lengths_R, owners_R, device),
        torch.tensor(list(chain(*prompts, *fed)), device=device),
        torch.as_tensor(np.hstack([of_prompts, of_replies]), device=device),
        images.pixels,
    )
    predictors_T = np.insert(
        lengths_P.sum() + np.arange(lengths_R.sum()),
        np.cumsum(lengths_R) - lengths_R,
        (np.cumsum(lengths_P) - 1)[owners_R],
    )
    distinct = distinct_tokens(groups)
    scored_T = np.concatenate([group.scored_T for group in groups])
    keep_U, rows_T = np.unique(distinct.places_T[predictors_T[scored_T]], return_inverse=True)
    return packed.without_repeats(distinct).logits(model, keep_U), rows_T


def plain_reply_logits(
    model: Any, groups: Sequence[TokenGroup], device: torch.device
) -> tuple[Tensor, Ints]:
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
    rows_T = np.flatnonzero(np.concatenate([group.scored_T for group in groups]))
    return logits_RLV[real_RL & (offsets_L >= firsts_R[:, None])], rows_T


def keep_softcap(model: Any) -> None:
    """Older transformers default to sdpa, which leaves out the cap on Gemma 2's scores."""
    if getattr(model.config.get_text_config(), "attn_logit_softcapping", None):
        _set_attention(model, "eager")


def enable_sharing(model: Any) -> str | None:
    """Switches the model to shared attention, or leaves it as it was and says why."""
    if reason := _declared_obstacle(model):
        return reason
    config = model.config.get_text_config()
    stock = config._attn_implementation
    window = min(PROBE_WINDOW, getattr(config, "sliding_window", None) or 0)
    with torch.no_grad(), overridden(config, "sliding_window", window):
        expected = plain_reply_logits(model, PROBE, model.device)[0].float()
        # No list of architectures stays complete, so the model has to show that it works.
        try:
            _set_attention(model, SHARED_ATTENTION)
            follow_layouts(model)
            logits_UV, rows_T = shared_reply_logits(model, PROBE, model.device)
            gap = (logits_UV[rows_T].float() - expected).square().mean().sqrt() / expected.std()
            if not gap <= TOLERANCES[model.dtype]:
                reason = "a trial gave other logits than the stock model's"
        except Exception as error:
            reason = f"a trial failed with {describe(error)}"
    if reason:
        _set_attention(model, stock)
    return reason


@contextmanager
def overridden(config: Any, name: str, value: object) -> Iterator[None]:
    """Changes a setting for a while, if the model uses it."""
    if not (own := getattr(config, name, None)):
        yield
        return
    object.__setattr__(config, name, value)  # A config refuses values of another type.
    try:
        yield
    finally:
        object.__setattr__(config, name, own)


def _set_attention(model: Any, name: str) -> None:
    """A vision tower keeps its own."""
    has_parts = "text_config" in model.config.sub_configs
    model.set_attn_implementation({"text_config": name} if has_parts else name)


def _declared_obstacle(model: Any) -> str | None:
    """What a trial on a few tokens would not show."""
    config, known = model.config.get_text_config(), {"full_attention", "sliding_attention"}
    if gated_delta_layers(model):
        known.add("linear_attention")
    elif not model.is_backend_compatible():
        return "its attention cannot be replaced"
    if others := set(getattr(config, "layer_types", None) or ()) - known:
        return f"it has {min(others).replace('_', ' ')} layers"
    return None
