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
def test_a_loop_carries_a_boolean_as_an_integer(is_nested):
    graph = Traced(lambda x: doubled(x, x > -1, *[doubled] * is_nested)[1], x=normal(8))
    definition = WholeEngine(graph).check().network.definition
    layers = map(definition.get_layer, range(definition.num_layers))
    carried = {layer.get_output(0).dtype.name for layer in layers if layer.type.name == "RECURRENCE"}
    assert "INT32" in carried and "BOOL" not in carried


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


def hidden(x, width=16):
    return tf.tanh(x @ normal(x.shape[-1], width))


@pytest.mark.parametrize(
    ("second", "batch", "ranks"),
    [
        (lambda x: hidden(x[:, 0]), None, [2, 3]),
        (lambda x: tf.einsum("nk,kw->nw", x[:, 0], normal(4, 16, seed=1)), None, [2, 3]),
        (lambda x: hidden(x[:, 0]), 2, [2, 2]),
        (lambda x: hidden(x[:, 0], width=8), None, [2, 2]),
        (lambda x: hidden(tf.reshape(tf.exp(x), [-1, 4])), None, [2, 2]),
    ],
    ids=["fewer rows", "einsum", "static", "another width", "as many rows"],
)
def test_of_two_like_products_with_unlike_rows_one_gets_a_batch_axis(second, batch, ranks):
    def function(x):
        return hidden(tf.reshape(x, [-1, 4])), second(x)

    definition = (
        WholeEngine(Traced(function, {"x": [batch, 8, 4]}, x=normal(2, 8, 4))).check().network.definition
    )
    layers = map(definition.get_layer, range(definition.num_layers))
    products = [layer.get_output(0) for layer in layers if layer.type.name == "MATRIX_MULTIPLY"]
    assert sorted(len(each.shape) for each in products) == ranks


def twos(x, dtype=tf.float32):
    return tf.fill(tf.shape(x), tf.constant(2, dtype))


OF_A_FILL = {
    "difference": lambda x: 7 - twos(x),
    "quotient": lambda x: 10 / twos(x),
    "power": lambda x: 3 ** twos(x) - 4,
    "negation": lambda x: 7 + -tf.abs(twos(x)),
    "cast": lambda x: 7 - tf.cast(twos(x, tf.int32), tf.float32),
    "integers": lambda x: tf.cast(5 - tf.cast(tf.zeros(tf.shape(x), tf.bool), tf.int32), tf.float32),
    "tile": lambda x: 7 - tf.tile([[2.0]], tf.shape(x)),
    "transposed": lambda x: 7 - tf.transpose(tf.fill([4, tf.shape(x)[0]], 2.0)),
    "two shapes": lambda x: tf.fill([tf.shape(x)[0], 1], 7.0) - twos(x),
}


@pytest.mark.parametrize("five", OF_A_FILL.values(), ids=OF_A_FILL)
def test_arithmetic_on_a_fill_is_done_on_its_number(five):
    graph = Traced(lambda x: x * five(x), {"x": [None, 4]}, x=normal(3, 4))
    definition = WholeEngine(graph).check().network.definition
    sums = [
        layer for at in range(definition.num_layers) if (layer := definition.get_layer(at)).num_inputs == 2
    ]
    wide = [x for x in sums if x.type.name == "ELEMENTWISE" and tuple(x.get_output(0).shape) == (-1, 4)]
    assert len(wide) == 1


def test_a_padded_number_is_no_fill():
    def function(x):
        return x * (7 - tf.pad([[2.0]], [[0, tf.shape(x)[0] - 1], [0, 3]]))

    graph = Traced(function, {"x": [None, 4]}, x=np.ones((2, 4), np.float32))
    assert graph.run()[0].tolist() == [[5, 7, 7, 7], [7] * 4]
    WholeEngine(graph).check()


def convolved(x, reader):
    return reader(tf.nn.depthwise_conv2d(x, normal(3, 3, 2, 1), [1] * 4, "SAME"))


@pytest.mark.parametrize(
    ("reader", "biases"),
    [(tf.nn.relu6, [2]), (lambda y: tf.nn.conv2d(y, normal(1, 1, 2, 3), 1, "SAME"), [0, 3])],
)
def test_a_depthwise_convolution_needs_no_bias_before_another(reader, biases):
    definition = (
        WholeEngine(Traced(lambda x: convolved(x, reader), x=normal(1, 4, 4, 2))).check().network.definition
    )
    layers = [
        x for x in map(definition.get_layer, range(definition.num_layers)) if x.type.name == "CONVOLUTION"
    ]
    for layer in layers:
        layer.__class__ = tensorrt.library().IConvolutionLayer
    assert [layer.bias.size for layer in layers] == biases


def test_branches_of_different_shapes_are_declined():
    graph = Traced(
        lambda c, x: cond_v2(c, lambda: x + normal(3), lambda: x + normal(4)), c=np.True_, x=normal(1)
    )
    with pytest.raises(BuildFailure, match="different shapes"):
        WholeEngine(graph)
