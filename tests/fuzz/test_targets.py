"""A quick seeded share of what `python -m tests.fuzz` tries."""

import importlib

import pytest
from hypothesis import given, settings

import passes
from passes.ir import GraphpassError
from tests.formats.texts import RELU
from tests.fuzz.target import NAMES, may_refuse
from tests.registry import scratch_registry  # noqa: F401


@pytest.mark.parametrize("name", NAMES)
def test_damaged_input_is_read_or_refused(tmp_path, name):
    target = importlib.import_module(f"tests.fuzz.{name}").TARGET

    @settings(max_examples=8 * settings().max_examples)
    @given(target.inputs(tmp_path))
    def check(value):
        target.check(value, tmp_path)

    check()


@pytest.mark.usefixtures("scratch_registry")
def test_a_crash_inside_a_pass_is_a_finding():
    passes.register_pass("crash")(lambda model: [][0])
    with pytest.raises(IndexError), may_refuse():
        passes.Pipeline.parse("crash").run(passes.load(RELU.encode()))
    with pytest.raises(AssertionError), may_refuse(naming="file.pb"):
        raise GraphpassError("a message without the name")
