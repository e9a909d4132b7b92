import random

import pytest

import divsearch
from tests.support.echo import Echo, Echoing


class Fussy(Echoing):
    def step(self, reply):
        return str(int(reply))


class Leaky(Echoing):
    def reset(self, prompting):
        random.seed(0)
        return "Go."

    def step(self, reply):
        return str(random.random())


class Gymnastic(Echoing):
    def step(self, reply):
        return "Go on.", 0.0, False


class Partial(Echoing):
    def rewards(self):
        return {"letters": 1.0}


@pytest.mark.parametrize(
    ("kind", "advice"),
    [
        (Fussy, "Answer a bad move with text"),
        (Leaky, "side by side"),
        (Gymnastic, "or None to end the episode"),
        (Partial, "exactly the problem's components"),
    ],
)
def test_a_faulty_environment_is_told_what_to_change(kind, advice):
    class Faulty(Echo):
        """With a fault."""

        name = "faulty"

        def environment(self, problem, seed):
            return kind("Go.", seed, 3)

    with pytest.raises(AssertionError, match=advice):
        divsearch.assert_contract(Faulty)
