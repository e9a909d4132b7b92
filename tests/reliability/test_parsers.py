"""A quick round of what tests/benchmarks/fuzz.py does at length."""

import random

import pytest

from tests.support.fixtures import slow
from tests.support.fuzzing import parsers, pumped


@pytest.mark.parametrize("name", parsers())
@pytest.mark.parametrize("rounds", [2, slow(10)])
def test_any_text_is_read_without_fault(name, rounds):
    parser, rng = parsers()[name], random.Random(name)
    found = [bool(parser.read(parser.text(rng))) for _ in range(150 * rounds)]
    assert sum(found) > 3 * rounds, "the texts never reach the parser's depths"
    for _ in range(rounds):
        parser.read(pumped(*parser.pump(rng), 20_000))
