"""The built-in engines. Every command imports these three, so they import nothing heavy."""

from divsearch.core.engine import Engine
from divsearch.core.plugin import hookimpl
from divsearch.engines.local.engine import LocalEngine
from divsearch.engines.openai import OpenAIEngine
from divsearch.engines.vllm.engine import VllmEngine


@hookimpl
def divsearch_engines() -> list[type[Engine]]:
    return [LocalEngine, VllmEngine, OpenAIEngine]
