import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.core.rule_tables import numbers
from tests.graphs import Traced, v1_control_flow

ARITHMETIC = ("Mul", "AddV2", "Sub", "RealDiv", "Neg", "FusedBatchNormV3")


IMAGE, VOLUME, ROWS = numbers(2, 5, 5, 3), numbers(2, 3, 3, 3, 3), numbers(4, 3)


def conv(x, padding="SAME"):
    return tf.nn.conv2d(x, numbers(3, 3, 3, 6), 1, padding)


def batch_norm(x, training=False):
    size = x.shape[-1]
    gamma, beta, mean, variance = numbers(4, size)
    statistics = {"mean": mean, "variance": abs(variance), "is_training": training}
    return tf.raw_ops.FusedBatchNormV3(x=x, scale=gamma, offset=beta, **statistics)[0]


def fold(function, x, shapes=None):
    return Traced(function, shapes, x=x).rewrite("fold-scales", rtol=1e-4, atol=1e-4)


def arithmetic(result):
    return sum(result.ops[op] for op in ARITHMETIC)


LAYERS = {
    "conv": (conv, IMAGE),
    "valid conv": (lambda x: conv(x, "VALID"), IMAGE),
    "padded conv": (lambda x: conv(tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, 0]]), "VALID"), IMAGE),
    "grouped conv": (lambda x: tf.nn.conv2d(x, numbers(1, 1, 1, 6), 1, "SAME"), IMAGE),
    "conv1d": (
        lambda x: tf.squeeze(tf.nn.conv2d(tf.expand_dims(x, 1), numbers(1, 2, 3, 4), 1, "VALID"), 1),
        IMAGE[0],
    ),
    "conv3d": (lambda x: tf.nn.conv3d(x, numbers(2, 2, 2, 3, 4), [1] * 5, "VALID"), VOLUME),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(x, numbers(2, 2, 3, 2), [1] * 4, "VALID"), IMAGE),
    "atrous": (lambda x: tf.batch_to_space(conv(x), [1, 2], [[0, 0], [1, 0]]), IMAGE),
    "transposed": (lambda x: tf.nn.conv2d_transpose(x, numbers(3, 3, 4, 3), [2, 10, 10, 4], 2), IMAGE),
    "transposed 3d": (
        lambda x: tf.nn.conv3d_transpose(x, numbers(2, 2, 2, 4, 3), [2, 3, 3, 3, 4], 1),
        VOLUME,
    ),
    "matmul": (lambda x: x @ numbers(3, 5), ROWS),
    "flipped matmul": (lambda x: tf.matmul(x, numbers(3, 3), transpose_b=True), ROWS),
    "batch matmul": (lambda x: x @ numbers(5, 3, 4), IMAGE),
    "heads": (lambda x: tf.reshape(x @ numbers(3, 6), [-1, 2, 3]), ROWS),
    "einsum": (lambda x: tf.einsum("abc,ecd->abde", x, numbers(2, 3, 4)), IMAGE[0]),
}
STEPS = {
    "mul": lambda x, c: c * x,
    "div": lambda x, c: x / c,
    "add": lambda x, c: x + c,
    "sub": lambda x, c: x - c,
    "rsub": lambda x, c: c - x,
    "rdiv": lambda x, c: c / (tf.abs(x) + 1),
    "neg": lambda x, c: -x,
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_chain_after_a_layer_becomes_weights_and_one_bias(name):
    layer, x = LAYERS[name]

    def function(x):
        y = layer(x)
        a, b, c = numbers(3, y.shape[-1])
        return (c - (y + a) * b) / 3.0

    result = fold(function, x)
    assert result.fired["fold_into_weights"] == 1
    assert arithmetic(result) + result.ops["BiasAdd"] == 1
    assert result.ops["BiasAdd"] == (name not in ("einsum", "grouped conv"))


@pytest.mark.parametrize("has_gamma", [False, True])
def test_the_batch_norm_of_tensorflow_0_folds(has_gamma):
    graph = Traced(lambda x: batch_norm(conv(x)), x=IMAGE)
    [node] = [node for node in graph.graph_def.node if node.op == "FusedBatchNormV3"]
    node.op, (x, gamma, beta, mean, variance) = "BatchNormWithGlobalNormalization", node.input
    node.input[:] = x, mean, variance, beta, gamma
    node.attr.clear()
    node.attr["T"].type = tf.float32.as_datatype_enum
    node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 0.25, has_gamma
    graph.graph_def.versions.producer = 8
    assert node.op not in graph.rewrite("fold-scales", rtol=1e-4, atol=1e-4).ops


def test_a_tiny_scale_of_a_huge_input_stays():
    assert fold(lambda x: (x * 1e-30) @ (numbers(3, 5) * 1e-20) * 1e20, ROWS * 1e30).ops["Mul"] == 1


def test_batch_norm_folds_with_an_unknown_batch_into_the_form_that_tensorflow_fuses():
    result = fold(lambda x: tf.nn.relu(batch_norm(conv(x))), IMAGE, {"x": [None, None, None, 3]})
    [relu] = result.model.graph.find("Relu")
    bias = relu.inputs[0].node
    assert (bias.op, bias.inputs[0].node.op, arithmetic(result)) == ("BiasAdd", "Conv2D", 0)


def test_scales_and_shifts_before_an_unpadded_layer_fold():
    assert arithmetic(fold(lambda x: conv(batch_norm(x / 2.0), "VALID"), IMAGE)) == 0


def test_only_the_scale_passes_zero_padding():
    for name in ("conv", "padded conv"):
        result = fold(lambda x, name=name: LAYERS[name][0]((x + 1.0) * numbers(3)), IMAGE)
        assert (result.ops["AddV2"], result.ops["Mul"]) == (1, 0)


def test_a_scale_passes_reshapes_and_pads_in_order():
    def function(x):
        return conv(tf.pad(tf.reshape(x * numbers(3), [1, 2, 2, 3]), [[0, 0], [1, 0], [0, 2], [0, 0]]))

    assert arithmetic(fold(function, ROWS)) == 0


def test_constant_weights_on_the_left_are_scaled_by_row():
    result = fold(lambda x: (numbers(3, 4) @ (x * numbers(4, 1) + 1.0)) * numbers(3, 1), ROWS)
    assert (result.ops["Mul"], result.ops["AddV2"]) == (0, 1)


def test_small_shared_weights_are_copied_for_each_reader():
    def towers(x):
        weights = tf.constant(numbers(3, 5))
        return (x @ weights) * 2.0, (x @ weights) * numbers(5)

    assert arithmetic(fold(towers, ROWS)) == 0


def test_a_layer_in_a_loop_folds():
    def function(x):
        with v1_control_flow():
            body = lambda i, y: (i + 1, (y @ numbers(3, 3)) * numbers(3) + 1.0)  # noqa: E731
            return tf.while_loop(lambda i, y: i < 2, body, (0, x))[1]

    assert fold(function, ROWS).ops["Mul"] == 0


def shared_large_weights(x):
    weights = tf.constant(numbers(3, 2000))
    return (x @ weights) * 2.0, x @ weights


KEPT = {
    "raw result is read": (lambda x: ((y := conv(x)) * 2.0, y), IMAGE),
    "scaled input is read": (lambda x: (conv(y := x * 2.0), y), IMAGE),
    "training": (lambda x: batch_norm(conv(x), training=True), IMAGE),
    "rank grows": (lambda x: x @ numbers(3, 5) + numbers(1, 1, 5), ROWS),
    "input is broadcast": (lambda x: (x * numbers(3)) @ numbers(3, 5), ROWS[:, :1]),
    "output is broadcast": (lambda x: (x @ numbers(3, 1)) * numbers(5), ROWS),
    "varies by position": (lambda x: conv(x) * numbers(5, 1), IMAGE),
    "flattened": (lambda x: tf.reshape(x @ numbers(3, 2), [2, 4]) * numbers(4), ROWS),
    "half": (lambda x: (x @ np.float16(numbers(3, 5))) * 2.0, np.float16(ROWS)),
    "large input shift": (lambda x: (x - 1e6) @ numbers(3, 5), ROWS + np.float32(1e6)),
    "large shared weights": (shared_large_weights, ROWS),
    "already a bias": (lambda x: tf.nn.bias_add(conv(x), numbers(6)), IMAGE),
}


@pytest.mark.parametrize("name", KEPT)
def test_what_cannot_fold_stays(name):
    assert not fold(*KEPT[name]).fired


def test_weights_that_would_overflow_are_declined():
    result = fold(lambda x: (x @ (numbers(3, 5) * 1e30)) * 1e20, ROWS * np.float32(1e-30))
    assert list(result.declined) == ["fold_into_weights: a folded weight would not be finite"]


chains = st.lists(st.tuples(st.sampled_from(list(STEPS)), st.lists(st.booleans(), max_size=3)), max_size=3)


def apply_chain(x, chain):
    for name, varies in chain:
        shape = [size if flag else 1 for size, flag in zip(x.shape[::-1], varies)][::-1]
        x = STEPS[name](x, tf.constant(numbers(*shape)))
    return x


@settings(max_examples=settings.default.max_examples * 4)
@given(st.sampled_from(list(LAYERS)), chains, chains)
def test_any_chains_match_tensorflow_and_fold_at_once(name, before, after):
    layer, x = LAYERS[name]
    graph = Traced(lambda x: apply_chain(layer(apply_chain(x, before)), after), x=x)
    again = graph.rewrite("fold-scales,fold-scales", rtol=1e-3, atol=1e-3).report.passes[1:]
    assert not any(record.changed for record in again)
