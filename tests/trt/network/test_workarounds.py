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
from tests.trt.engines import WholeEngine, convert, normal, reasons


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


def branching(otherwise, rows):
    def function(a, c, x):
        return cond_v2(a, lambda: x + 1, lambda: otherwise(c, x))

    return Traced(function, {"x": [rows, 4]}, a=np.False_, c=np.True_, x=normal(3, 4))


def product(c, x):
    return x @ np.eye(4, dtype=np.float32)[::-1]


def lookup(c, x):
    return product(c, tf.gather(x, tf.cast(x[0] > 0, tf.int32), axis=1))


@pytest.mark.parametrize(
    ("otherwise", "rows", "is_conditional"),
    [
        (lambda c, x: 1 + x, 3, False),
        (lambda c, x: x // 2, None, False),
        (lambda c, x: cond_v2(c, lambda: -x, lambda: x * 2), None, False),
        (lambda c, x: tf.nn.softmax(x[::-1]), 3, False),
        (product, None, False),
        (product, 3, True),
        (lookup, 3, True),
    ],
    ids=["equal", "pointwise", "nested", "light", "heavy and dynamic", "heavy", "unsafe"],
)
def test_only_heavy_branches_of_known_sizes_get_a_conditional(otherwise, rows, is_conditional):
    network = WholeEngine(branching(otherwise, rows)).check().network
    assert ("CONDITION" in layer_kinds(network)) == is_conditional


def test_a_branch_of_unknown_size_that_needs_a_conditional_gets_engines_inside():
    _, report = convert(branching(lookup, None), min_segment_size=1)
    assert "needs a conditional" in reasons(report)["StatelessIf"]
    assert any(engine.graph and engine.plan_bytes for engine in report.engines)


def doubled(y, is_small, inner=lambda *variables: variables):
    def step(i, y, is_small):
        return i + 1, *inner(y * 2, is_small & (y < 1))

    return while_loop(lambda i, *_: i < 3, step, [0, y, is_small])[1:]


@pytest.mark.parametrize("is_nested", [False, True])
def test_only_nested_loops_carry_a_boolean_as_an_integer(is_nested):
    graph = Traced(lambda x: doubled(x, x > -1, *[doubled] * is_nested)[1], x=normal(8))
    definition = WholeEngine(graph).check().network.definition
    layers = map(definition.get_layer, range(definition.num_layers))
    carried = {layer.get_output(0).dtype.name for layer in layers if layer.type.name == "RECURRENCE"}
    assert ("BOOL" in carried) != is_nested


@pytest.mark.parametrize(
    ("start", "copies"),
    [
        (lambda x: (x, x > -1), 0),
        (lambda x: (x[:, 1], x[:, 0] > -1), 1),
        (lambda x: (tf.reduce_sum(x, 1), tf.reshape(x[:, :1] > -1, [4])), 2),
    ],
)
def test_only_a_reshaped_start_of_a_loop_is_copied(start, copies):
    graph = Traced(lambda x: doubled(*start(x))[1], x=normal(4, 3))
    assert layer_kinds(WholeEngine(graph).check().network).count("GATHER") == copies


def test_branches_of_different_shapes_are_declined():
    graph = Traced(
        lambda c, x: cond_v2(c, lambda: x + normal(3), lambda: x + normal(4)), c=np.True_, x=normal(1)
    )
    with pytest.raises(BuildFailure, match="different shapes"):
        WholeEngine(graph)
