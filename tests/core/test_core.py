import itertools

import numpy as np
import pytest

import divsearch
from divsearch.core.errors import describe
from divsearch.core.group import reward_diversity
from divsearch.core.seeds import derive_seed
from tests.support.fixtures import make_group


def test_every_public_name_loads():
    assert all(getattr(divsearch, name) is not None for name in divsearch.__all__)
    with pytest.raises(AttributeError):
        _ = divsearch.nothing


@pytest.mark.parametrize("seed", range(20))
def test_reward_diversity_is_the_mean_distance_between_parsed_answers(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 5, size=3)
    rewards, parsed = rng.integers(3, size=shape) / 2, rng.random(shape[:2]) < 0.7
    distances = [abs(a - b).sum() for a, b in itertools.combinations(rewards[parsed], 2)]
    expected = np.mean(distances) if distances else 0
    assert reward_diversity(make_group(rewards, parsed_GM=parsed)) == pytest.approx(expected)


@pytest.mark.parametrize(
    "fields",
    [
        {"id": 3},
        {"components": "ab"},
        {"components": ["a", "a"]},
        {"weights": [1, 1]},
        {"weights": [-1]},
        {"weights": [0]},
        {"visible": ["other"]},
    ],
)
def test_an_inconsistent_problem_is_refused(fields):
    with pytest.raises(ValueError):
        divsearch.Problem(**{"id": "p", "data": {}} | fields)


def test_gold_hides_components_unless_the_task_says_otherwise():
    fields = {"id": "p", "data": {}, "components": ["a", "b"]}
    assert divsearch.Problem(**fields).hidden_components == ()
    assert divsearch.Problem(**fields, gold=0).hidden_components == ("a", "b")
    assert divsearch.Problem(**fields, gold=0, visible=["a"]).hidden_components == ("b",)


def test_tags_take_the_first_shortest_closed_span():
    assert list(divsearch.tagged_spans("<a>1\n</a></a><a>2</a><a>3", "a")) == ["1\n", "2"]
    assert divsearch.first_tagged("<A>1</A>", "a") is None
    assert divsearch.first_tagged("İ<A>1</a>", "a", ignore_case=True) == "1"


def test_seeds_tell_their_parts_apart():
    assert len({derive_seed(1, 23), derive_seed(12, 3), derive_seed("1", 23)}) == 3


def test_another_librarys_error_keeps_its_cause_on_one_line():
    assert describe(ValueError("Too long.\nDetails.")) == "ValueError: Too long"
    assert describe(ValueError("In 'f':\n  no module\nkey")) == "ValueError: In 'f': no module"
    assert describe(ValueError()) == "ValueError"
