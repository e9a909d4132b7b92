"""The `sampling.*` options."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from divsearch.core.plugin import Options

Draws = Literal["independent", "stratified", "distinct"]


class Sampling(Options):
    """Nothing here is ever taken from a model's own generation config, except its stop tokens."""

    temperature: float = Field(1.0, ge=0)
    """0 always takes the likeliest token, and cannot be trained with."""
    top_p: float = Field(1.0, gt=0, le=1)
    """Sample from the fewest likeliest tokens that hold this much probability."""
    top_k: PositiveInt | None = None
    """Sample from this many likeliest tokens."""
    draws: Draws = "independent"
    """`stratified` spreads a problem's replies evenly over the model's distribution. `distinct`
    repeats no reply and no parsed answer, and cannot be trained with."""
    max_tokens: PositiveInt | None = None
    """The limit on a reply. By default 512 for one answer and 1,024 for several."""
    stop: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    """Strings that end a reply. They stay in its text, so a closing tag can be one."""
    chat_template_args: dict[str, Any] = Field(default_factory=dict)
    """Passed to the model's chat template, such as Qwen3's `enable_thinking`."""
    min_pixels: PositiveInt | None = None
    """An image with fewer is enlarged to this many, before the model's own resizing."""
    max_pixels: PositiveInt | None = None
    """An image with more is shrunk to this many. SmolVLM takes no more tiles than they fill."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.min_pixels and self.max_pixels and self.min_pixels > self.max_pixels:
            raise ValueError("min_pixels is above max_pixels")
        if self.draws == "distinct" and not self.temperature:
            raise ValueError("at temperature 0 there is only one reply, so none are distinct")
        return self


def stop_position(text: str, stops: Sequence[str]) -> int | None:
    """Where the first of `stops` to be completed ends, if any is in `text`."""
    return min((text.index(stop) + len(stop) for stop in stops if stop in text), default=None)
