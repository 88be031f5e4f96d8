import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.ops.cond_v2 import cond_v2
from tensorflow.python.ops.while_v2 import while_loop

from bindings import tensorrt
from passes.trt.engines.build import BuildFailure
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.workarounds import Fault
from tests.graphs import Traced
from tests.trt.engines import WholeEngine, normal


@pytest.mark.parametrize(
    ("is_rtx", "version", "applies"),
    [(True, "1.4.0.76", True), (True, "1.7.0.1", False), (True, "1.10.0.1", False), (False, "10.9.0", True)],
)
def test_a_fault_applies_until_the_release_that_fixes_it(monkeypatch, is_rtx, version, applies):
    monkeypatch.setattr(tensorrt.library(), "__version__", version)
    monkeypatch.setattr(tensorrt, "is_rtx", lambda: is_rtx)
    assert Fault((1, 4), fixed_in=(1, 7)).applies == applies
    assert Fault((1, 4)).applies


def test_a_fixed_fault_costs_no_layers(monkeypatch):
    def layer_count():
        net = Net()
        net.matmul(net.input("a", "float32", [2, 1, 3]), net.input("b", "float32", [2, 3, 4]))
        return net.network.definition.num_layers

    assert layer_count() == 4
    monkeypatch.setattr(tensorrt, "is_rtx", lambda: True)
    monkeypatch.setattr(workarounds, "ONE_ROW_PRODUCT", Fault((1, 0), fixed_in=(1, 1)))
    assert layer_count() == 1


def layer_kinds(network):
    definition = network.definition
    return [definition.get_layer(at).type.name for at in range(definition.num_layers)]


@pytest.mark.parametrize(("channels", "reductions"), [(1, 2), (8, 1)])
def test_short_rows_of_one_channel_are_reduced_an_axis_at_a_time(channels, reductions):
    net = Net()
    net.reduce("AVG", net.input("x", "float32", [4, 3, 4, channels]), [1, 2], keep_dims=True)
    assert layer_kinds(net.network).count("REDUCE") == reductions


@pytest.mark.parametrize(
    ("otherwise", "is_by_size", "is_conditional"),
    [
        (lambda c, x: 1 + x, False, False),
        (lambda c, x: x // 2, True, False),
        (lambda c, x: cond_v2(c, lambda: -x, lambda: x * 2), False, False),
        (lambda c, x: tf.nn.softmax(x[::-1]), False, False),
        (lambda c, x: tf.nn.softmax(x[::-1]), True, True),
        (lambda c, x: x @ tf.transpose(x) @ x, False, True),
    ],
    ids=["equal", "pointwise", "nested", "light", "light but chosen by size", "heavy"],
)
def test_only_heavy_branches_get_a_conditional(otherwise, is_by_size, is_conditional):
    def function(a, c, x):
        return cond_v2(tf.shape(x)[0] > 9 if is_by_size else a, lambda: x + 1, lambda: otherwise(c, x))

    graph = Traced(function, {"x": [None, 4]}, a=np.False_, c=np.True_, x=normal(3, 4))
    assert ("CONDITION" in layer_kinds(WholeEngine(graph).check().network)) == is_conditional


def test_a_loop_carries_a_boolean_as_an_integer():
    def step(i, y, is_small):
        return i + 1, y * 2, is_small & (y < 1)

    graph = Traced(lambda x: while_loop(lambda i, *_: i < 3, step, [0, x, x > -1])[2], x=normal(8))
    definition = WholeEngine(graph).check().network.definition
    layers = map(definition.get_layer, range(definition.num_layers))
    carried = {layer.get_output(0).dtype.name for layer in layers if layer.type.name == "RECURRENCE"}
    assert carried == {"INT32", "FLOAT"}


def test_branches_of_different_shapes_are_declined():
    graph = Traced(
        lambda c, x: cond_v2(c, lambda: x + normal(3), lambda: x + normal(4)), c=np.True_, x=normal(1)
    )
    with pytest.raises(BuildFailure, match="different shapes"):
        WholeEngine(graph)
