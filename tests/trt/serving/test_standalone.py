"""Serving where TensorFlow is not installed."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import passes
from bindings import tensorflow
from passes.ir import DType, GraphpassError, Model
from passes.testing.backend import InterpreterBackend
from passes.trt import plugins
from passes.trt.engines import build
from passes.trt.runtime import DeviceArray, Queue
from passes.trt.serving import FallbackError, FallbackWarning
from tests.trt.plugins.registered import lgamma_example, registered
from tests.trt.runtime import simulated
from tests.trt.serving import models
from tests.trt.serving.models import batch, chain, scaled


@pytest.fixture(autouse=True)
def no_tensorflow(monkeypatch):
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)
    monkeypatch.setattr(tensorflow, "library", lambda: pytest.fail("TensorFlow was asked for"))
    monkeypatch.setattr(build, "compile_network", lambda network, settings, profile: repr(profile).encode())


@pytest.fixture
def driver(monkeypatch):
    """A simulated GPU on which every plan computes `scaled`."""
    ports = [simulated.port("input_0", (-1, 3))], [simulated.port("output_0", (-1, 3))]
    profiles = [[((0, 3), (1, 3), (99, 3))]]
    return simulated.install(
        monkeypatch, lambda plan: simulated.Plan(lambda x: [scaled(*x)], *ports, profiles)
    )


def serve(model, **options):
    served = passes.trt.load(model, **options)
    return served, served.signatures["serving_default"]


def test_engines_inside_calls_beside_constants_and_inputs():
    model = Model()
    inner = model.add_function("inner")
    inner.add_result(models.add_engine(inner.add_argument(DType.FLOAT32)))
    x = models.placeholder(model)
    twice = models.call(inner, [models.call(inner, [x], "first").output], "second").output
    model.graph.add("RandomUniform", [models.constant(model.graph, [1])], {"dtype": DType.FLOAT32})
    models.finish(model, y=twice, same=x, words=models.constant(model.graph, np.array(["a"])))
    served, signature = serve(model, backend=InterpreterBackend())
    outputs = signature(given := batch(2))
    assert signature.needs_tensorflow is None
    assert_array_equal(outputs["y"], scaled(scaled(given)))
    assert_array_equal(outputs["same"], given)
    assert not np.shares_memory(outputs["same"], given)
    assert outputs["words"].tolist() == [b"a"]
    assert str(served.statistics) == "2 engine calls, 1 build"


def test_device_arrays_in_and_out(driver):
    _, signature = serve(chain("engine", "Neg", "engine"))
    assert signature.inputs == {"x": (DType.FLOAT32, (None, 3))}
    output = signature(x=Queue().to_device(batch(2)))["y"]
    assert isinstance(output, DeviceArray)
    assert_array_equal(output.numpy(), scaled(-scaled(batch(2))))


@pytest.mark.parametrize("is_also_fetched", [False, True])
def test_a_plugin_between_engines_stays_on_the_device(driver, is_also_fetched):
    model = Model()
    before = models.add_engine(models.placeholder(model))
    after = models.add_engine(model.graph.add("Neg", [before]).output)
    models.finish(model, y=after, **{"before": before} if is_also_fetched else {})
    with registered("Neg", lambda x: x.aliased()) as plugin:

        @plugin.implementation
        def negate(x, *, outputs, stream):
            simulated.view(x.address, x.shape, x.dtype)[...] *= -1

        served, signature = serve(model)
    signature(x=batch(1))
    driver.calls.clear()
    outputs = signature(x=batch(2))
    assert_array_equal(outputs["y"], scaled(-scaled(batch(2))))
    if is_also_fetched:
        assert_array_equal(outputs["before"], scaled(batch(2)))
    # One upload and a download for each output; a value that is also fetched is copied for the plugin.
    assert driver.calls["cuMemcpyAsync"] == (4 if is_also_fetched else 2)
    assert (served.statistics.engine_calls, served.statistics.plugin_calls) == (4, 2)


def test_one_engine_serves_every_size_up_to_a_plugins_bound(driver):
    def first_rows(x):
        rows = plugins.SizeTensor(upper_bound=x.shape[0])
        return plugins.TensorDesc([rows.expr, 3], x.dtype), rows

    with registered("FirstRows", first_rows) as plugin:

        @plugin.implementation
        def take(x, *, outputs, stream):
            given, taken, rows = (simulated.view(a.address, a.shape, a.dtype) for a in (x, *outputs))
            taken[...], rows[...] = given, given[0, 0]

        served, signature = serve(chain("FirstRows", "engine"))
    for rows in (3, 1, 8, 5):
        x = batch(8)
        x[0, 0] = rows
        assert_array_equal(signature(x=x)["y"], scaled(x[:rows]))
    assert served.statistics.builds == 1


def test_numpy_kernels_are_the_fallback():
    with lgamma_example():
        model = chain("engine", "Lgamma", "engine", batches=[(1, 1, 2)])
        served, signature = serve(model, backend=InterpreterBackend())
    with pytest.warns(FallbackWarning, match="outside the engine's range"):
        assert_allclose(signature(x=batch(3))["y"], models.around_lgamma(batch(3)), rtol=1e-6)
    assert served.statistics.fallbacks == {"shape-out-of-range": 1}


def test_says_what_needs_tensorflow():
    _, signature = serve(chain("engine", "Digamma"), backend=InterpreterBackend())
    with pytest.raises(GraphpassError, match=r"as node 'Digamma' \(Digamma\) is in no engine: pip install"):
        signature(x=batch(1))
    _, signature = serve(chain("engine", op="Digamma"), backend=InterpreterBackend())
    with pytest.raises(FallbackError, match=r"no engine for shapes \[1x3\].*needs TensorFlow"):
        signature(x=batch(1))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r"also needs the inputs \['x'\]"),
        ({"xx": batch(1)}, "has no input 'xx'. Did you mean 'x'"),
        ({"x": batch(1), "x:0": batch(1)}, "given an input twice"),
        ({"x": batch(1)[0]}, r"must have shape \[\?,3\], not \[3\]"),
        ({"x": [["a", "b", "c"]]}, "must be float32, not <U1"),
        ({"x": [[1], [1, 2]]}, "is not an array"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    _, signature = serve(chain("engine"), backend=InterpreterBackend())
    with pytest.raises(GraphpassError, match=message):
        signature(**inputs)
    assert_array_equal(
        signature(**{"x:0": [[1.0, 2.0, 3.0]]})["y"], scaled(np.float32([[1, 2, 3]])), strict=True
    )
