"""The options of an endpoint, and of a judge. Reading these imports no client."""

from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    field_validator,
)

from divsearch.core.errors import UsageError
from divsearch.core.plugin import Options
from divsearch.core.secrets import hide_in_fields, hide_in_url

MOST_CONNECTIONS = 1000  # The size of the `openai` package's pool.
OWN_CHAT_FIELDS = (
    "max_completion_tokens",
    "max_tokens",
    "messages",
    "model",
    "n",
    "seed",
    "stream",
    "temperature",
    "top_p",
)

Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class EndpointOptions(Options):
    """Options are stored with results, so a key in one gives way to a placeholder."""

    section: ClassVar[str]
    """The section of `--set` that messages name, such as "engine"."""

    base_url: str
    """The server's address, such as http://localhost:8000/v1."""
    model: str | None = None
    """The server's name for the model. By default, the only one that it lists."""
    api_key_env: str | None = None
    """The environment variable that holds the key. By default OPENAI_API_KEY for this machine and
    api.openai.com, and no key for any other host."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """More fields for each request. A field set to null is left out."""
    concurrency: int = Field(16, ge=1, le=MOST_CONNECTIONS)
    """The most requests in flight."""
    timeout: PositiveFloat = 300.0
    """Seconds of silence after which a request is dropped, and tried again."""
    check_timeout: PositiveFloat = 30.0
    """The same, for the small request that shows whether the server works."""
    retries: NonNegativeInt = 4
    """Further tries of a request that failed for a reason that may pass."""

    # These two raise UsageError, because the usual message would repeat a value that may be a key.

    @field_validator("base_url")
    @classmethod
    def _is_a_bare_address(cls, url: str) -> str:
        url = url.strip().rstrip("/")
        if set(url) & set("@?#"):
            raise UsageError(
                f"{cls.section}.base_url holds a login or a query, which would be stored.",
                f"Leave that out, and name the key's variable with {cls.section}.api_key_env.",
            )
        if not _is_http(url):
            raise UsageError(
                f"{cls.section}.base_url is not an HTTP address.",
                "Write it like http://localhost:8000/v1.",
            )
        return hide_in_url(url)

    @field_validator("extra_body")
    @classmethod
    def _holds_no_key(cls, body: dict[str, Any]) -> dict[str, Any]:
        return hide_in_fields(body)

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, name: str | None) -> str | None:
        if name is not None and not name.isidentifier():
            raise UsageError(
                f"{cls.section}.api_key_env is not the name of an environment variable.",
                "Export the key, and give the variable's name, such as MY_KEY.",
            )
        return name


class ChatOptions(EndpointOptions):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    """The field that carries the limit on a reply. OpenAI's reasoning models need
    `max_completion_tokens`."""

    @field_validator("extra_body")
    @classmethod
    def _leaves_our_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        for field in OWN_CHAT_FIELDS:
            if body.get(field) is not None:
                raise UsageError(
                    f"{cls.section}.extra_body sets '{field}', which divsearch decides.",
                    "Use divsearch's own option for it, or null to leave it out of requests.",
                )
        return body


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_place = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_place and parts.scheme in ("http", "https") and url.isprintable() and " " not in url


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
