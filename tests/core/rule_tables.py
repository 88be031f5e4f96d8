"""Checking rules from tables of small functions."""

import inspect

import numpy as np
import pytest

import passes
from tests.graphs import Traced

SPECIAL = np.float32([[0.0, -0.0, np.nan], [np.inf, -np.inf, -2.5]])


def numbers(*shape):
    """Floats away from zero, the same for the same shape."""
    random = np.random.default_rng([len(shape), *shape])
    return np.float32(random.uniform(0.5, 1.5, shape) * random.choice([-1, 1], shape))


def whole_numbers(*shape):
    """Floats whose sums and products are exact in any order."""
    return np.float32(np.random.default_rng(shape).integers(-4, 5, shape))


def table(*rows):
    """Parametrize `label` and `function`."""
    return pytest.mark.parametrize(("label", "function"), rows, ids=[row[0] for row in rows])


def trace(function, inputs, shapes=None):
    """The function's graph on those of `inputs` that it names."""
    return Traced(function, shapes, **{name: inputs[name] for name in inspect.signature(function).parameters})


def fired_exactly(pipeline, graph):
    """The rules that fire, given that every output keeps its value and the sign of its zeros."""
    model = graph.load()
    report = passes.Pipeline.parse(pipeline).run(model)
    for got, want in zip(graph.run(model), graph.run(), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)
        if want.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    return {name for record in report.passes for name in record.fired}


def assert_still_fails(pipeline, graph, error):
    model = graph.load()
    passes.Pipeline.parse(pipeline).run(model)
    for each in (None, model):
        with pytest.raises(error):
            graph.run(each)
