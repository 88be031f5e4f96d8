"""The block cells of tf.contrib.rnn: LSTMBlockCell, BlockLSTM and GRUBlockCell."""

from collections.abc import Sequence

from passes.core._recurrent.scan import Scanned, Step, scan, steps_before
from passes.ir import DType, Node, Value
from passes.ir.shape import static
from passes.manager import Builder, Declined, Outcome, rule

# Among the outputs of the LSTM ops: i, cs, f, o, ci, co, h.
_CELL_STATE, _HIDDEN_STATE = 1, 6


@rule("LSTMBlockCell")
def lstm_cell(build: Builder) -> Outcome:
    x, cell, hidden, weights, *peepholes, bias = build.node.inputs
    return _lstm(build, build.node, _dense(build, x, hidden, weights, bias), cell, peepholes)


@rule("GRUBlockCell")
def gru_cell(build: Builder) -> Outcome:
    x, hidden, gate_weights, weights, gate_bias, bias = build.node.inputs
    gates = build.op("Sigmoid", _dense(build, x, hidden, gate_weights, gate_bias))
    reset, update = build.multi_op("Split", build.constant(1), gates, num_split=2)
    candidate = build.op("Tanh", _dense(build, x, build.op("Mul", hidden, reset), weights, bias))
    return [reset, update, candidate, blend(build, update, hidden, candidate)]


@rule(["BlockLSTM", "BlockLSTMV2"])
def block_lstm(build: Builder) -> Outcome:
    """The loop takes every step, and those past `seq_len_max` are zeroed: an engine then knows its length."""
    node = build.node
    length, x, cell, hidden, weights, *peepholes, bias = node.inputs
    shape = static(weights.shape)
    if shape is None or len(shape) != 2 or x.shape is None or len(x.shape) != 3:
        return Declined("the shape of the weights or the rank of the input is unknown")
    (taken,), steps = length.elements or (None,), x.shape[0]
    if isinstance(taken, int) and isinstance(steps, int) and taken > steps:
        return Declined("seq_len_max exceeds the length of the input")
    units = shape[1] // 4
    sizes = build.constant([shape[0] - units, units])
    kernel, recurrent = build.multi_op("SplitV", weights, sizes, build.constant(0), num_split=2)
    wanted = [each.index for each in node.outputs if each.is_used or node.is_pinned] or [_HIDDEN_STATE]

    def step(given: Step) -> Scanned:
        inside, (row,), (cell, hidden), (recurrent, *peepholes) = given
        gates = inside.op("AddV2", row, inside.op("MatMul", hidden, recurrent))
        results = _lstm(inside, node, gates, cell, peepholes)
        return Scanned([results[_CELL_STATE], results[_HIDDEN_STATE]], [results[each] for each in wanted])

    projected = build.op("BiasAdd", build.op("BatchMatMulV2", x, kernel), bias)
    outputs = scan(build, step, [projected], [cell, hidden], [recurrent, *peepholes]).outputs
    if taken != steps:
        mask = steps_before(build, x, build.op("Cast", length, DstT=DType.INT32))
        outputs = [build.op("SelectV2", mask, each, build.constant(0, x.dtype)) for each in outputs]
    by_position = dict(zip(wanted, outputs))
    return [by_position.get(each.index) for each in node.outputs]


def blend(build: Builder, update: Value, old: Value, candidate: Value) -> Value:
    """A GRU's new state, `update * old + (1 - update) * candidate`."""
    return build.op("AddV2", build.op("Mul", update, build.op("Sub", old, candidate)), candidate)


def _dense(build: Builder, x: Value, hidden: Value, weights: Value, bias: Value) -> Value:
    joined = build.op("ConcatV2", x, hidden, build.constant(1))
    return build.op("BiasAdd", build.op("MatMul", joined, weights), bias)


def _lstm(build: Builder, node: Node, gates: Value, cell: Value, peepholes: Sequence[Value]) -> list[Value]:
    """The seven outputs of a step, from the sums that enter its four gates."""

    def gate(total: Value, state: Value, peephole: Value) -> Value:
        if node.attr("use_peephole"):
            total = build.op("AddV2", total, build.op("Mul", state, peephole))
        return build.op("Sigmoid", total)

    i, candidate, f, o = build.multi_op("Split", build.constant(1), gates, num_split=4)
    if node.op == "BlockLSTMV2":
        candidate, f = f, candidate
    elif forget_bias := node.attr("forget_bias"):
        f = build.op("AddV2", f, build.constant(forget_bias, gates.dtype))
    i, f, candidate = gate(i, cell, peepholes[0]), gate(f, cell, peepholes[1]), build.op("Tanh", candidate)
    cell = build.op("AddV2", build.op("Mul", i, candidate), build.op("Mul", f, cell))
    if (clip := node.attr("cell_clip")) > 0:
        cell = build.op("ClipByValue", cell, *(build.constant(each, gates.dtype) for each in (-clip, clip)))
    o, squashed = gate(o, cell, peepholes[2]), build.op("Tanh", cell)
    return [i, cell, f, o, candidate, squashed, build.op("Mul", o, squashed)]
