"""The log-probabilities of replies in veRL's engine, a few tokens at a time.

veRL makes logits for every position, of prompts and padding too, and copies them for the entropy.
Without flash-attn it then goes through them a token at a time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from verl.utils import tensordict_utils

from divsearch.models.head import MOST_LOGITS, tempered_log_softmax


class ReplyLogProbs:
    """Takes over the steps on either side of an engine's forward pass."""

    def __init__(self, engine: Any) -> None:
        self._stock_inputs = engine.prepare_model_inputs
        engine.prepare_model_inputs, engine.prepare_model_outputs = self._inputs, self._outputs
        self._head = engine.module.get_output_embeddings()
        self._vocabulary = self._head.weight.shape[0]
        self._scores_in_head = False
        self._sample_V: Tensor | None = None
        self._trial = self._head.register_forward_hook(self._keep_sample)

    def _inputs(self, micro_batch: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        inputs, _ = self._stock_inputs(micro_batch)
        tokens_RL, offsets = inputs["input_ids"], micro_batch["input_ids"].offsets()
        lengths_R, replies_R = offsets.diff(), micro_batch["responses"].offsets().diff()
        steps_L = torch.arange(int(lengths_R.max()), device=tokens_RL.device)
        to_go_RL = lengths_R[:, None] - 1 - steps_L
        rows_T, steps_T = ((to_go_RL > 0) & (to_go_RL <= replies_R[:, None])).nonzero().T
        self._packed_T = self._places_T = offsets[rows_T] + steps_T
        if inputs["attention_mask"] is not None:
            self._places_T = rows_T * tokens_RL.shape[1] + steps_T
            # No token sees the padding after it, and only without a mask does sdpa take its
            # fastest kernel. A position that fell back would then pass for a new sequence.
            is_real_RL = inputs["attention_mask"].bool()
            inputs["position_ids"] = torch.where(is_real_RL, inputs["position_ids"], steps_L)
            inputs["attention_mask"] = None
        self._targets_T = tokens_RL.flatten()[self._places_T + 1]
        self._temperature = micro_batch["temperature"]
        self._entropy = tensordict_utils.get(micro_batch, "calculate_entropy", False)
        return inputs, {}

    def _keep_sample(self, _: object, __: object, logits_RLV: Tensor) -> None:
        self._sample_V = logits_RLV[0, 0].detach().clone()

    def _end_trial(self, logits_RLV: Tensor) -> None:
        """The first pass shows whether the model scales or caps its last layer's outputs.

        If not, that layer gives the scores from then on, and whole logits are never made. It has
        to be that layer, since FSDP gathers its weights only around its own forward pass.
        """
        assert self._sample_V is not None
        if torch.equal(self._sample_V.float(), logits_RLV[0, 0].float()):
            self._scores_in_head, self._head.forward = True, self._head_forward
        self._trial.remove()
        self._sample_V = None

    def _head_forward(self, states_RLH: Tensor) -> Tensor:
        head = self._head
        project = partial(torch.nn.functional.linear, weight=head.weight, bias=head.bias)
        return self._scores(states_RLH, project)

    def _outputs(self, output: Any, micro_batch: Any, **_: Any) -> dict[str, Tensor]:
        """A value for each position, as veRL expects. Those outside the replies are 0."""
        scores_2T = output.logits
        if not self._scores_in_head:
            scores_2T = self._scores(output.logits, lambda logits: logits)
        if self._sample_V is not None:
            self._end_trial(output.logits)
        offsets = micro_batch["input_ids"].offsets()
        every_2N = scores_2T.new_zeros(len(scores_2T), int(offsets[-1]))
        every_2N = every_2N.index_copy(1, self._packed_T, scores_2T)
        return {
            name: torch.nested.nested_tensor_from_jagged(values_N, offsets)
            for name, values_N in zip(("log_probs", "entropy"), every_2N, strict=False)
        }

    def _scores(self, states_RLH: Tensor, project: Callable[[Tensor], Tensor]) -> Tensor:
        """The backward pass makes each chunk's logits again."""
        states_TH = states_RLH.flatten(0, 1).index_select(0, self._places_T)
        score = partial(_score, project, self._temperature, self._entropy)
        if torch.is_grad_enabled():
            score = partial(checkpoint, score, use_reentrant=False)
        most = MOST_LOGITS.get(states_TH.device.type, MOST_LOGITS["cpu"])
        size = max(1, most // self._vocabulary)
        chunks = zip(states_TH.split(size), self._targets_T.split(size), strict=True)
        return torch.cat([score(*chunk) for chunk in chunks], dim=1)


def _score(
    project: Callable[[Tensor], Tensor],
    temperature: float,
    entropy: bool,
    states_TH: Tensor,
    targets_T: Tensor,
) -> Tensor:
    log_probs_TV = tempered_log_softmax(project(states_TH), temperature)
    scores = [log_probs_TV.gather(1, targets_T[:, None])[:, 0]]
    if entropy:
        scores.append(-(log_probs_TV.exp() * log_probs_TV).sum(dim=-1))
    return torch.stack(scores)
