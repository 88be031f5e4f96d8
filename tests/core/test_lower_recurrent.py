import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import passes
import passes.trt
from passes.formats import graph_def_bytes
from passes.testing.backend import InterpreterBackend
from tests.core.cudnn_layers import INPUTS, STEPS, UNITS, VARIANTS, CudnnLayers
from tests.graphs import Traced, assert_same, run, v1_control_flow

GATES = {"lstm": 4, "gru": 3}
CLOSE = {"rtol": 1e-4, "atol": 1e-5}


def random(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def lstm_weights():
    return {"w": random(7, 16), "b": random(16)} | dict(zip(("wci", "wcf", "wco"), random(3, 4)))


@settings(max_examples=10)
@given(
    op=st.sampled_from(["BlockLSTM", "BlockLSTMV2"]),
    use_peephole=st.booleans(),
    cell_clip=st.sampled_from([-1.0, 0.0, 0.4]),
    length=st.sampled_from([None, 0, 2, 5]),
    is_dynamic=st.booleans(),
)
def test_block_lstm(op, use_peephole, cell_clip, length, is_dynamic):
    def layer(x, c, h, n):
        n = tf.cast(tf.shape(x)[0], tf.int64) if length is None else n
        options = {"use_peephole": use_peephole, "cell_clip": cell_clip} | lstm_weights()
        results = getattr(tf.raw_ops, op)(seq_len_max=n, x=x, cs_prev=c, h_prev=h, **options)
        # TensorFlow leaves the gates of the steps that it does not take uninitialized.
        return [results.cs, results.h, *(each[:n] for each in results)]

    shapes = {"x": [None, None, 3], "c": [None, 4], "h": [None, 4]} if is_dynamic else {}
    graph = Traced(layer, shapes, x=random(5, 2, 3), c=random(2, 4), h=-random(2, 4), n=np.int64(length or 0))
    result = graph.rewrite("lower-recurrent", **CLOSE)
    assert (result.ops[op], result.ops["StatelessWhile"]) == (0, 1)
    assert bool(result.ops["SelectV2"]) == (length is not None)
    assert result.model.graph.find("BatchMatMulV2"), "the input's product comes before the loop"


@pytest.mark.parametrize("use_peephole", [False, True])
def test_cells_in_a_tensorflow_1_loop(use_peephole):
    def step(i, x, c, h):
        options = {"use_peephole": use_peephole, "forget_bias": 0.5, "cell_clip": 0.6} | lstm_weights()
        lstm = tf.raw_ops.LSTMBlockCell(x=x, cs_prev=c, h_prev=h, **options)
        weights = {"w_ru": random(7, 8), "w_c": random(7, 4), "b_ru": random(8), "b_c": random(4)}
        gru = tf.raw_ops.GRUBlockCell(x=x, h_prev=lstm.h, **weights)
        return i + 1, x, tf.add_n(list(lstm)), tf.add_n(list(gru))

    with v1_control_flow():
        graph = Traced(
            lambda x, h: tf.while_loop(lambda i, *_: i < 2, step, [0, x, -h, h]),
            x=random(2, 3),
            h=random(2, 4),
        )
    assert graph.rewrite("lower-recurrent", **CLOSE).fired == {"lstm_cell": 1, "gru_cell": 1}


def cudnn_weights(case):
    """For each direction of each layer: its matrices, and its two biases."""
    rng, rows, width = np.random.default_rng(1), GATES.get(case.mode, 1) * UNITS, case.projection or UNITS
    for index in range(case.layers * case.directions):
        shapes = [(rows, INPUTS if index < case.directions else case.directions * width), (rows, width)]
        shapes += [(width, UNITS)] if case.projection else []
        yield [[rng.uniform(-0.5, 0.5, shape).astype("f") for shape in each] for each in (shapes, [rows] * 2)]


def cudnn_params(case):
    return np.concatenate(
        [part.ravel() for side in zip(*cudnn_weights(case)) for each in side for part in each]
    )


def cudnn_step(mode, x, states, matrices, biases):
    def sigmoid(y):
        return 1 / (1 + np.exp(-y))

    new, old = matrices[0] @ x + biases[0], matrices[1] @ states[0] + biases[1]
    if mode == "gru":
        r, z, _ = np.split(sigmoid(new + old), 3)
        return [z * states[0] + (1 - z) * np.tanh(new[-UNITS:] + r * old[-UNITS:])]
    if mode != "lstm":
        return [np.tanh(new + old) if mode == "rnn_tanh" else np.maximum(new + old, 0)]
    i, f, c, o = np.split(new + old, 4)
    c = sigmoid(f) * states[1] + sigmoid(i) * np.tanh(c)
    h = sigmoid(o) * np.tanh(c)
    return [matrices[2] @ h if matrices[2:] else h, c]


def cudnn_reference(case):
    """One sequence and one step at a time. tests/gpu/test_cudnn.py compares with cuDNN itself."""
    (x, *states), weights = case.inputs(), list(cudnn_weights(case))
    for layer in range(case.layers):
        outputs = np.zeros((case.directions, *x.shape[:2], states[0].shape[2]), np.float32)
        for direction, row in np.ndindex(case.directions, x.shape[1]):
            at, length = layer * case.directions + direction, case.lengths[row] if case.lengths else STEPS
            for time in range(length)[:: -1 if direction else 1]:
                new = cudnn_step(case.mode, x[time, row], [each[at, row] for each in states], *weights[at])
                outputs[direction, time, row] = new[0]
                for state, value in zip(states, new):
                    state[at, row] = value
        x = np.concatenate(outputs, 2)
    return case.laid_out([x, *states])


@pytest.mark.parametrize("case", VARIANTS, ids=str)
def test_cudnn_runs_on_a_cpu(case):
    model, feeds = case.model(cudnn_params(case))
    passes.Pipeline.parse("lower-recurrent").run(model)
    results = run(graph_def_bytes(model), model.graph.outputs, {f"{k}:0": v for k, v in feeds.items()})
    for got, want in zip(results, cudnn_reference(case), strict=True):
        assert_same(got, want, **CLOSE)


def test_cudnn_becomes_one_engine(tmp_path):
    case = CudnnLayers("gru", directions=2, time_major=False, lengths=(5, 1, 3))
    model, feeds = case.model(cudnn_params(case))
    report = passes.trt.convert(model, pipeline="lower-recurrent,default", require_full=True)
    assert len(report.engines) == 1
    model.save(tmp_path / "model.pb")
    served = passes.trt.load(tmp_path / "model.pb", strict=True, backend=InterpreterBackend())
    outputs = served.signatures["serving_default"](**feeds)
    for index, want in enumerate(cudnn_reference(case)):
        assert_same(outputs[f"out{index}"], want, **CLOSE)


def test_cudnn_weights_unpack_and_pack_again():
    case = CudnnLayers(layers=2, directions=2)
    sizes = {"num_layers": 2, "num_units": UNITS, "input_size": INPUTS, "direction": "bidirectional"}

    def round_trip(params):
        weights, biases = tf.raw_ops.CudnnRNNParamsToCanonical(params=params, num_params=32, **sizes)
        packed = tf.raw_ops.CudnnRNNCanonicalToParamsV2(weights=weights, biases=biases, **sizes)
        return packed, weights[17], biases[13]

    graph = Traced(round_trip, params=cudnn_params(case))
    passes.Pipeline.parse("lower-recurrent").run(model := graph.load())
    _, (_, biases), (matrices, _), _ = cudnn_weights(case)
    expected = [cudnn_params(case), matrices[0][UNITS : 2 * UNITS], biases[1][UNITS : 2 * UNITS]]
    for got, want in zip(graph.run(model), expected, strict=True):
        assert_same(got, want)


@pytest.mark.parametrize(
    ("attrs", "spare", "reason"),
    [
        ({"dropout": 0.5}, 0, "it applies dropout"),
        ({"input_mode": "skip_input"}, 0, "its first layer has no input weights"),
        ({}, 1, "the number of layers is unknown, or does not suit the weights"),
    ],
)
def test_cudnn_is_declined(attrs, spare, reason):
    case = CudnnLayers(layers=2)
    model, _ = case.model(np.pad(cudnn_params(case), (0, spare)), **attrs)
    (record,) = passes.Pipeline.parse("lower-recurrent").run(model).passes
    assert not record.changed
    assert list(record.declined) == [f"cudnn_rnn: {reason}"]


def test_a_block_lstm_that_tensorflow_refuses_is_declined():
    def layer(x, h):
        return tf.raw_ops.BlockLSTM(seq_len_max=6, x=x, cs_prev=h, h_prev=h, **lstm_weights()).h

    report = passes.Pipeline.parse("lower-recurrent").run(
        Traced(layer, x=random(5, 2, 3), h=random(2, 4)).load()
    )
    assert list(report.passes[0].declined) == ["block_lstm: seq_len_max exceeds the length of the input"]
