"""The `judge.*` options. They are part of a task, so that they go wherever it is rebuilt."""

from typing import Annotated, Any

from pydantic import Field, PositiveInt, StringConstraints, field_validator

from divsearch.core.endpoint_options import ChatOptions

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class JudgeOptions(ChatOptions):
    section = "judge"

    rubric: dict[Words, Words] = Field(default_factory=dict)
    """For each reward component that the judge rates, what earns a high rating. Set one with
    judge.rubric.NAME=TEXT."""
    scale: tuple[int, int] = (1, 5)
    """The lowest and the highest rating, which become rewards of 0 and 1."""
    temperature: float = Field(0.0, ge=0)
    """Of the judge's sampling."""
    max_tokens: PositiveInt = 1024
    """The limit on its reply, reasoning included. A reply that reaches it is a failure."""
    chat_template_args: dict[str, Any] = Field(default_factory=dict)
    """Passed to its chat template, such as Qwen3's `enable_thinking`."""
    cache: bool = True
    """Keep its verdicts on disk, for the rest of the job and for `--reuse`."""

    @field_validator("scale")
    @classmethod
    def _rises(cls, scale: tuple[int, int]) -> tuple[int, int]:
        if scale[0] >= scale[1]:
            raise ValueError("the lowest rating must come first, and be below the highest")
        return scale
