from typing import Literal

import pytest

from passes import GraphpassError, Pipeline, register_pass
from tests.manager.models import chain


@pytest.fixture
def received(scratch_registry):
    options = {}

    @register_pass("typed")
    def typed(
        model,
        *,
        count: int,
        scale: float = 1.0,
        is_on: bool = False,
        label: str | None = None,
        mode: Literal["NHWC", "NCHW"] = "NHWC",
        axes: tuple[int, ...] = (),
    ):
        options.update(count=count, scale=scale, is_on=is_on, label=label, mode=mode, axes=axes)

    return options


def test_options_arrive_in_their_types(received):
    Pipeline('typed{count=3, scale=2, is-on=True, label="a,b", mode=nchw, axes=[1, -1]}').run(chain())
    assert received == {
        "count": 3,
        "scale": 2.0,
        "is_on": True,
        "label": "a,b",
        "mode": "NCHW",
        "axes": (1, -1),
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("typd", "Did you mean 'typed'"),
        ("typed", "needs the option 'count'"),
        ("typed{cuont=1}", "Did you mean 'count'"),
        ("typed{count=1.5}", "takes an integer, not '1.5'"),
        ("typed{count=1,label=[a]}", "takes text"),
        ("typed{count=1,is-on=maybe}", "takes true or false"),
        ("typed{count=1,mode=CHWN}", "takes NHWC or NCHW"),
        ("typed{count=1,axes=[a]}", "each item an integer"),
        ("typed{count=1,count=2}", "each option once"),
        ("typed{count=1}(cse)", "options go in braces"),
        ("repeat", "needs passes in parentheses"),
        ("repeat{max-rounds=0}(cse)", "at least 1"),
        ("if(cse)", "needs one condition"),
        ("if{check=absent}(cse)", "no condition 'absent'"),
        ("cse prune", "column 5"),
        ("repeat(" * 100, "levels of nesting"),
    ],
)
def test_bad_text_is_explained(received, text, complaint):
    with pytest.raises(GraphpassError, match=complaint):
        Pipeline.parse(text)


def test_an_option_that_text_cannot_give_is_refused_at_registration(scratch_registry):
    def untyped(model, *, table: dict):
        pass

    with pytest.raises(GraphpassError, match="option 'table' has the type"):
        register_pass("untyped")(untyped)


@pytest.mark.parametrize("name", ["cse", "default", "repeat", "if", "My_Pass", ""])
def test_taken_and_malformed_names_are_refused(scratch_registry, name):
    with pytest.raises(GraphpassError, match=r"already registered|cannot name a pass"):
        register_pass(name)(lambda model: None)
