"""INT8 networks, which are evaluated but not built, against the quantized graph in TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import passes
from bindings import tensorrt, tensorrt_int8
from passes.formats import graph_def_bytes
from passes.testing.network import evaluate
from passes.trt.engines.build import build_network
from passes.trt.engines.node import find_engines
from passes.trt.precision.products import scale_for
from tests.graphs import Traced
from tests.trt.engines import normal
from tests.trt.precision.models import distance

pytestmark = pytest.mark.usefixtures("everything_builds")

IMAGE, ROWS = (2, 5, 5, 4), (3, 4)


@pytest.fixture
def everything_builds(monkeypatch):
    monkeypatch.setattr(tensorrt_int8, "refusal", lambda kind: None)
    monkeypatch.setattr(tensorrt.Network, "build", lambda *arguments: b"plan")


def uneven(*shape, axis=-1):
    """Weights whose channels differ so much that one scale for all would lose the small ones."""
    return np.moveaxis(
        np.moveaxis(normal(*shape), axis, -1) * 0.1 ** np.arange(shape[axis]), -1, axis
    ).astype("f4")


def converted(graph, **options):
    model = graph.load()
    options.setdefault("samples", [graph.feeds])
    report = passes.trt.convert(model, precision="int8", min_segment_size=1, **options)
    return model, report


def network_of(model):
    (engine,) = find_engines(model)
    return build_network(engine.function, engine.settings, None)


def interpreted(model, graph):
    return evaluate(network_of(model), {"input_0": graph.feeds["x:0"]})["output_0"]


def producers(network, kind):
    """The kinds of the layers that feed each layer of a kind."""
    layers = [network.definition.get_layer(index) for index in range(network.definition.num_layers)]
    kinds = {layer.get_output(0).name: layer.type.name for layer in layers}
    inputs = [map(layer.get_input, range(layer.num_inputs)) for layer in layers if layer.type.name == kind]
    return [[kinds.get(tensor.name) for tensor in each] for each in inputs]


PRODUCTS = {
    "matmul": (ROWS, lambda x: tf.matmul(x, uneven(4, 3)), "MATRIX_MULTIPLY"),
    "transposed weights": (
        ROWS,
        lambda x: tf.matmul(x, uneven(3, 4, axis=0), transpose_b=True),
        "MATRIX_MULTIPLY",
    ),
    "weights first": (ROWS, lambda x: tf.transpose(tf.matmul(uneven(2, 3, axis=0), x)), "MATRIX_MULTIPLY"),
    "batched": (IMAGE, lambda x: tf.raw_ops.BatchMatMulV2(x=x, y=uneven(4, 3)), None),
    "einsum": (IMAGE, lambda x: tf.einsum("abcd,ecd->abe", x, uneven(3, 5, 4, axis=0)), None),
    "convolution": (IMAGE, lambda x: tf.nn.conv2d(x, uneven(3, 3, 4, 3), 2, "SAME"), "CONVOLUTION"),
    "3-D": ((1, *IMAGE), lambda x: tf.nn.conv3d(x, uneven(2, 2, 2, 4, 3), [1] * 5, "SAME"), "CONVOLUTION"),
    "depthwise": (
        IMAGE,
        lambda x: tf.nn.depthwise_conv2d(x, uneven(3, 3, 4, 3), [1] * 4, "SAME"),
        "CONVOLUTION",
    ),
    "deconvolution": (
        IMAGE,
        lambda x: tf.nn.conv2d_transpose(x, uneven(3, 3, 3, 4, axis=2), [2, 10, 10, 3], 2),
        "DECONVOLUTION",
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_is_quantized_channel_by_channel(name):
    shape, function, layer = PRODUCTS[name]
    graph = Traced(function, x=normal(*shape))
    model, report = converted(graph, calibration="max", pipeline="")
    assert [len(engine.int8_nodes) for engine in report.engines] == [1]
    if layer is not None:
        assert producers(network_of(model), layer) == [["DEQUANTIZE"] * 2]

    (exact,), (simulated,) = graph.run(), graph.run(converted(graph, calibration="max", simulate=True)[0])
    got = interpreted(model, graph)
    for channel in range(exact.shape[-1]):
        assert 0 < distance(simulated[..., channel], exact[..., channel]) < 0.04
    assert distance(got, simulated) < distance(got, exact) / 2


@given(st.integers(0, 999), st.sampled_from(["max", "percentile", "entropy"]), st.integers(-6, 6))
def test_a_network_has_the_levels_of_the_simulated_graph(seed, method, exponent):
    x = (normal(40, 16, seed=seed) * 2.0**exponent).astype(np.float32)
    graph = Traced(lambda x: tf.matmul(x, normal(16, 8, seed=seed)), x=x)
    (simulated,) = graph.run(converted(graph, calibration=method, simulate=True)[0])
    assert distance(interpreted(converted(graph, calibration=method)[0], graph), simulated) < 2**-11


def test_a_simulated_model_is_plain_tensorflow_and_converts_again_with_no_samples():
    graph = Traced(lambda x: tf.matmul(tf.tanh(tf.matmul(x, normal(4, 6))), normal(6, 2)), x=normal(9, 4))
    model, _ = converted(graph, simulate=True)
    assert not model.functions and len(model.graph.find("QuantizeAndDequantizeV2")) == 2
    again = passes.load(graph_def_bytes(model), inputs=["x"], outputs=graph.outputs)
    passes.trt.convert(again, precision="int8")
    np.testing.assert_array_equal(interpreted(again, graph), interpreted(converted(graph)[0], graph))


def test_a_model_trained_for_int8_keeps_its_own_levels():
    def trained(x):
        x = tf.quantization.quantize_and_dequantize_v2(
            x, -127 / 64, 127 / 64, range_given=True, narrow_range=True
        )
        weights = tf.quantization.fake_quant_with_min_max_args(
            normal(4, 3), -127 / 16, 127 / 16, narrow_range=True
        )
        return tf.matmul(x, weights)

    graph = Traced(trained, x=normal(*ROWS).clip(-1.9))
    model, _ = converted(graph, samples=None)
    assert producers(network_of(model), "QUANTIZE") == [[None, "CONSTANT"], ["CONSTANT", "CONSTANT"]]
    np.testing.assert_allclose(interpreted(model, graph), graph.run()[0], rtol=1e-3)


def test_an_unsigned_range_of_the_model_gives_the_limit_through_a_pool():
    def trained(x):
        x = tf.nn.max_pool2d(tf.quantization.fake_quant_with_min_max_args(x, 0, 6), 2, 2, "SAME")
        return tf.nn.conv2d(x, normal(1, 1, 4, 3), 1, "SAME")

    graph = Traced(trained, x=normal(*IMAGE) * 3)
    model, _ = converted(graph, samples=None)
    assert [limit for _, limit in find_engines(model)[0].settings.ranges] == [6]
    assert distance(interpreted(model, graph), graph.run()[0]) < 0.02


def looped(x):
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.matmul(y, normal(4, 4))), [0, x])[1]


@pytest.mark.parametrize(
    ("function", "scale", "precision", "reason"),
    [
        (lambda x: tf.matmul(x, x, transpose_b=True), 1, "fp16", "by constant weights"),
        (lambda x: tf.matmul(x, normal(4, 4)), 0, "fp16", "always zero"),
        (lambda x: tf.matmul(x, normal(4, 4)), 1e5, "fp32", "could overflow float16"),
        (looped, 1, "fp16", "in a loop"),
    ],
)
def test_what_cannot_be_int8_is_reported(function, scale, precision, reason):
    graph = Traced(function, x=normal(*ROWS) * np.float32(scale))
    model, report = converted(graph)
    (engine,), notes = report.engines, report.notes
    assert (engine.precision, engine.int8_nodes, notes) == ("fp16", [], ["no layer is INT8"])
    assert [(each.precision, reason in each.reason) for each in engine.kept] == [(precision, True)]
    (want,) = graph.run()
    np.testing.assert_allclose(interpreted(model, graph), want, atol=3e-3 * np.abs(want).max())


def test_an_engine_that_fails_in_int8_is_built_in_fp16(monkeypatch):
    def build(network, *arguments):
        if producers(network, "QUANTIZE"):
            raise tensorrt.BuildError("no tactic")
        return b"plan"

    monkeypatch.setattr(tensorrt.Network, "build", build)
    model, report = converted(Traced(lambda x: tf.matmul(x, normal(4, 4)), x=normal(*ROWS)))
    assert "no tactic" in report.engines[0].kept[0].reason
    assert (find_engines(model)[0].settings.precision, report.unconverted) == ("fp16", [])


@given(st.floats(0, 60000, width=32))
def test_a_scale_covers_its_limit_with_exact_levels(limit):
    scale = scale_for(limit)
    assert 0 < scale == scale_for(scale * 127) and float(scale * np.float32(127)) == float(scale) * 127
    assert limit <= float(scale) * 127 <= max(limit, 1e-15) * 1.0001


def test_sums_of_levels_are_never_held_in_float16():
    """On a GPU they would overflow, which the interpreter cannot show."""
    model, _ = converted(Traced(lambda x: tf.tanh(tf.matmul(x, normal(4, 4))), x=normal(*ROWS)))
    network = network_of(model)
    layers = map(network.definition.get_layer, range(network.definition.num_layers))
    types = {
        tensorrt.library().ILayer.type.__get__(each).name: each.get_output(0).dtype.name for each in layers
    }
    assert [types[kind] for kind in ("DEQUANTIZE", "MATRIX_MULTIPLY", "ACTIVATION")] == [
        "FLOAT",
        "FLOAT",
        "HALF",
    ]
