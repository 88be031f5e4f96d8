import runpy
from pathlib import Path

import pytest
import tensorflow as tf

from passes.trt.network import registry
from tests.graphs import Traced
from tests.trt.engines import WholeEngine, convert, normal, reasons

EXAMPLE = Path(__file__).parents[3] / "examples/custom_converter.py"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setattr(registry, "_converters", registry.converters().copy())
    runpy.run_path(str(EXAMPLE))


def crossing(shape):
    shapes = {"a": shape, "b": shape}
    return Traced(lambda a, b: tf.linalg.cross(a, b) + 1, shapes, a=normal(5, 3), b=normal(5, 3, seed=1))


def test_without_the_example_the_op_stays_native():
    assert "no converter" in reasons(convert(crossing([None, 3]), dry_run=True)[1])["Cross"]


def test_the_example_converts_its_op(example):
    graph = crossing([None, 3])
    assert len(convert(graph, require_full=True)[1].engines) == 1
    WholeEngine(graph).check()


def test_the_report_shows_why_the_example_declines(example):
    assert "3 elements" in reasons(convert(crossing([None, None]), dry_run=True)[1])["Cross"]
