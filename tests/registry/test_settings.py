from typing import Any, Literal

import pytest

from divsearch import UsageError
from divsearch.core.plugin import Options
from divsearch.registry.settings import as_tree, build_options, check_keys, merge, parse_assignments


class Sample(Options):
    rate: float = 0.1
    """How fast."""
    label: str | None = "x"
    on: bool = False
    mode: Literal["none", "some"] = "some"
    sizes: tuple[int, ...] | None = None
    words: tuple[str, ...] = ()
    extra: dict[str, Any] | None = None


def typed(*assignments):
    return build_options(Sample, as_tree(parse_assignments(assignments)), "sample")


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("rate=1e-3", 0.001),
        ("label=007", "007"),
        ("label=a=b,c", "a=b,c"),
        ("label=null", None),
        ('label="null"', "null"),
        ("on=True", True),
        ("mode=none", "none"),
        ("sizes=3", (3,)),
        ("sizes=1, 2", (1, 2)),
        ("sizes=[1, 2]", (1, 2)),
        ("words=[END]", ("[END]",)),
        ('words=["a,b", "\\n"]', ("a,b", "\n")),
        ("extra.think=false", {"think": False}),
        ('extra={"n": 1, "s": "2"}', {"n": 1, "s": "2"}),
    ],
)
def test_a_value_takes_the_type_of_its_option(assignment, value):
    found = getattr(typed(assignment), assignment.split("=")[0].split(".")[0])
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("rate", "KEY=VALUE"),
        ("rate=fast", "sample.rate cannot be 'fast'.*How fast"),
        ("rate=0,5", "sample.rate cannot be '0,5'"),
        ("rate=nan", "finite"),
        ("rat=1", "Did you mean 'sample.rate'"),
    ],
)
def test_a_bad_assignment_names_its_key(assignment, message):
    with pytest.raises(UsageError, match=message):
        typed(assignment)


def test_a_key_in_the_wrong_section_is_sent_to_the_right_one():
    sections = {"train": ["lr"], "engine": ["device"]}
    for key, nearest in [
        ("train.device", "engine.device"),
        ("lr", "train.lr"),
        ("trian.lr", "train.lr"),
    ]:
        with pytest.raises(UsageError, match=f"Did you mean '{nearest}'"):
            check_keys(as_tree({key: 1}), sections)


def test_naming_another_plugin_drops_the_options_of_the_last():
    first = {"sampler": {"name": "a", "x": 1}}
    assert merge(first, {"sampler": "a"}, {"sampler": {"y": 2}}) == {
        "sampler": first["sampler"] | {"y": 2}
    }
    assert merge(first, {"sampler": "b"}) == {"sampler": {"name": "b"}}
    assert as_tree({"sampler": "b", "sampler.y": 2}) == {"sampler": {"name": "b", "y": 2}}
