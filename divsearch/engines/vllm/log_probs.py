"""Which of vLLM's log-probabilities are the policy's."""

from divsearch.core.sampling import Sampling

RAW, PROCESSED = "raw_logprobs", "processed_logprobs"


def logprobs_mode(sampling: Sampling) -> str | None:
    """The mode, if any, whose figures are after temperature and before top-k and top-p.

    vLLM's raw ones are before all three, and its processed ones after all three.
    """
    if sampling.temperature in (0, 1):
        return RAW
    return PROCESSED if sampling.top_k is None and sampling.top_p == 1 else None
