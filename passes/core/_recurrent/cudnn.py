"""The CudnnRNN ops, which TensorFlow runs only on a GPU.

cuDNN packs all matrices, then all biases, into one vector. Both go layer by layer, forwards before
backwards. A direction has a `[units, inputs]` matrix for each gate, then a recurrent one for each gate, then
an LSTM's projection; and two biases for each gate, in the same order. The gates are i, f, c, o for an LSTM,
and r, z, h for a GRU.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from passes.core._recurrent.blocks import blend
from passes.core._recurrent.scan import Scanned, Step, scan, size_of, steps_before
from passes.ir import Node, Value
from passes.ir.shape import element_count
from passes.manager import Builder, Declined, Outcome, rule

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
_SKIPS_INPUT = Declined("its first layer has no input weights")


@dataclass(frozen=True)
class _Packing:
    node: Node
    inputs: int
    units: int

    @property
    def gates(self) -> int:
        return _GATES[self.node.attr("rnn_mode")]

    @property
    def directions(self) -> int:
        return 2 if self.node.attr("direction") == "bidirectional" else 1

    @property
    def outputs(self) -> int:
        """The width of the hidden state."""
        return int(self.node.attr("num_proj", 0) or self.units)

    @property
    def skips_input(self) -> bool:
        mode = self.node.attr("input_mode")
        return bool(mode == "skip_input" or (mode == "auto_select" and self.inputs == self.units))

    def shapes(self, layers: int, *, by_gate: bool) -> list[tuple[int, ...]]:
        """The parts of the vector, with the gates apart or stacked."""
        count, rows = (self.gates, self.units) if by_gate else (1, self.gates * self.units)
        matrices: list[tuple[int, ...]] = []
        for layer in range(layers):
            width = self.directions * self.outputs if layer else self.inputs
            projection = [(self.outputs, self.units)] if self.outputs != self.units else []
            matrices += [
                *[(rows, width)] * count,
                *[(rows, self.outputs)] * count,
                *projection,
            ] * self.directions
        return [*matrices, *[(rows,)] * (2 * count * self.directions * layers)]

    def layers_in(self, size: int) -> int | None:
        one, two = (sum(map(math.prod, self.shapes(layers, by_gate=False))) for layers in (1, 2))
        more, rest = divmod(size - one, two - one)
        return None if rest or more < 0 else 1 + more


@rule(["CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2"])
def pack_cudnn_weights(build: Builder) -> Outcome:
    flat = [build.op("Reshape", each, build.constant([-1])) for each in build.node.inputs[3:]]
    return build.op("ConcatV2", *flat, build.constant(0))


@rule(["CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2"])
def unpack_cudnn_weights(build: Builder) -> Outcome:
    *sizes, params = build.node.inputs
    known = [size for each in sizes for size in each.elements or () if isinstance(size, int) and size > 0]
    if len(known) != 3:
        return Declined("the number of layers, units or inputs is unknown")
    layers, units, inputs = known
    packing = _Packing(build.node, inputs, units)
    if packing.skips_input:
        return _SKIPS_INPUT
    if layers * len(packing.shapes(1, by_gate=True)) != len(build.node.outputs):
        return Declined("its number of outputs does not suit the layers")
    return _unpack(build, params, packing.shapes(layers, by_gate=True))


@rule(["CudnnRNN", "CudnnRNNV2", "CudnnRNNV3"])
def cudnn_rnn(build: Builder) -> Outcome:
    node = build.node
    x, hidden, cell, params = node.inputs[:4]
    states = [hidden, cell] if node.attr("rnn_mode") == "lstm" else [hidden]
    if any(value.is_used for value in node.outputs[1 + len(states) :]):
        return Declined("its reserve space is read, as for a gradient")
    inputs, units = (each.shape[2] if each.shape and each.rank == 3 else None for each in (x, states[-1]))
    if not (isinstance(inputs, int) and isinstance(units, int) and units):
        return Declined("the number of units or inputs is unknown")
    packing = _Packing(node, inputs, units)
    if packing.skips_input:
        return _SKIPS_INPUT
    if (layers := _layer_count(packing)) is None:
        return Declined("the number of layers is unknown, or does not suit the weights")
    if node.attr("is_training") and node.attr("dropout") and layers > 1:
        return Declined("it applies dropout")

    is_time_major = node.attr("time_major", True)
    x = x if is_time_major else _swap_time_and_batch(build, x)
    mask = None if _is_unpadded(node, x) else steps_before(build, x, node.inputs[4])
    count = layers * packing.directions
    parts = _unpack(build, params, packing.shapes(layers, by_gate=False))
    matrices, biases = iter(parts[: -2 * count]), iter(parts[-2 * count :])
    # TensorFlow hands cuDNN the states as they lie in memory, so they go layer by layer in either layout.
    batch, widths = size_of(build, x, 1), (packing.outputs, units)
    shapes = [build.op("Pack", build.constant(count), batch, build.constant(n)) for n in widths]
    rows = [
        build.multi_op("Unpack", build.op("Reshape", state, shape), num=count)
        for state, shape in zip(states, shapes)
    ]
    initial, final = zip(*rows), list[Sequence[Value]]()
    for _ in range(layers):
        runs = [
            _direction(build, packing, x, mask, next(initial), matrices, biases, is_backwards=bool(direction))
            for direction in range(packing.directions)
        ]
        final += [run.states for run in runs]
        outputs = [run.outputs[0] for run in runs]
        x = outputs[0] if len(runs) == 1 else build.op("ConcatV2", *outputs, build.constant(2))
    if mask is not None:
        x = build.op("SelectV2", mask, x, build.constant(0, x.dtype))
    last = [
        build.op("Reshape", build.op("Pack", *each), build.op("Shape", state))
        for each, state in zip(zip(*final), states)
    ]
    return [x if is_time_major else _swap_time_and_batch(build, x), *last]


def _layer_count(packing: _Packing) -> int | None:
    node = packing.node
    if (size := element_count(node.inputs[3].shape)) is not None:
        return packing.layers_in(size)
    shape = node.inputs[1].shape
    count = shape[0 if node.attr("time_major", True) else 1] if shape and len(shape) == 3 else None
    return count // packing.directions or None if isinstance(count, int) else None


def _is_unpadded(node: Node, x: Value) -> bool:
    """Whether every sequence is as long as the input, as Keras says where there is no mask."""
    if node.op != "CudnnRNNV3":
        return True
    lengths, steps = node.inputs[4], x.shape[0] if x.shape else None
    if lengths.node.op == "Fill":
        return lengths.node.inputs[1].elements == (steps,)
    return lengths.constant is not None and set(lengths.constant.flat) == {steps}


def _swap_time_and_batch(build: Builder, x: Value) -> Value:
    return build.op("Transpose", x, build.constant([1, 0, 2]))


def _unpack(build: Builder, params: Value, shapes: Sequence[tuple[int, ...]]) -> list[Value]:
    sizes = build.constant([math.prod(shape) for shape in shapes])
    parts = build.multi_op("SplitV", params, sizes, build.constant(0), num_split=len(shapes))
    return [build.op("Reshape", part, build.constant(shape)) for part, shape in zip(parts, shapes)]


def _direction(
    build: Builder,
    packing: _Packing,
    x: Value,
    mask: Value | None,
    states: Sequence[Value],
    matrices: Iterator[Value],
    biases: Iterator[Value],
    *,
    is_backwards: bool,
) -> Scanned:
    """One direction of one layer, which takes its weights from the front of `matrices` and `biases`."""
    mode = packing.node.attr("rnn_mode")
    kernel, *weights = (
        build.op("Transpose", matrix, build.constant([1, 0]))
        for matrix in itertools.islice(matrices, 2 if packing.outputs == packing.units else 3)
    )
    bias, recurrent_bias = next(biases), next(biases)
    if mode == "gru":
        weights.append(recurrent_bias)
    else:
        bias = build.op("AddV2", bias, recurrent_bias)

    def in_order(sequence: Value) -> Value:
        return build.op("ReverseV2", sequence, build.constant([0])) if is_backwards else sequence

    def step(given: Step) -> Scanned:
        new = _gru(given) if mode == "gru" else _lstm(given) if mode == "lstm" else _plain(given, mode)
        if mask is not None:
            new = [given.build.op("SelectV2", given.rows[1], *pair) for pair in zip(new, given.states)]
        return Scanned(new, new[:1])

    projected = build.op("BiasAdd", build.op("BatchMatMulV2", in_order(x), kernel), bias)
    run = scan(build, step, [projected] if mask is None else [projected, in_order(mask)], states, weights)
    return Scanned(run.states, [in_order(run.outputs[0])])


def _sums(given: Step) -> Value:
    return given.build.op("AddV2", given.rows[0], given.build.op("MatMul", given.states[0], given.weights[0]))


def _plain(given: Step, mode: str) -> list[Value]:
    return [given.build.op("Tanh" if mode == "rnn_tanh" else "Relu", _sums(given))]


def _lstm(given: Step) -> list[Value]:
    build = given.build
    i, f, candidate, o = build.multi_op("Split", build.constant(1), _sums(given), num_split=4)
    i, f, o = (build.op("Sigmoid", each) for each in (i, f, o))
    kept, added = build.op("Mul", f, given.states[1]), build.op("Mul", i, build.op("Tanh", candidate))
    cell = build.op("AddV2", kept, added)
    hidden = build.op("Mul", o, build.op("Tanh", cell))
    return [build.op("MatMul", hidden, given.weights[1]) if given.weights[1:] else hidden, cell]


def _gru(given: Step) -> list[Value]:
    build, rows, (hidden,), (recurrent, bias) = given
    from_state = build.op("BiasAdd", build.op("MatMul", hidden, recurrent), bias)
    *gates, (new, remembered) = zip(
        *(build.multi_op("Split", build.constant(1), each, num_split=3) for each in (rows[0], from_state))
    )
    reset, update = (build.op("Sigmoid", build.op("AddV2", *pair)) for pair in gates)
    candidate = build.op("Tanh", build.op("AddV2", new, build.op("Mul", reset, remembered)))
    return [blend(build, update, hidden, candidate)]
