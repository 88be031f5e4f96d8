"""Branches of which both sides are computed.

That is the only way where their results may differ in shape, which TensorRT's conditionals do not allow.
Decoders build their attention masks so: `if length > 1`, a causal one.
"""

import numpy as np

from passes.ir import Array, Function, Node, Value
from passes.ir.semantics import ARG, CONTROL_RET, IF, RETVAL
from passes.ir.traversal import before_identities
from passes.ops import CannotEvaluate, evaluate, reproducibility, traits
from passes.trt.converters.calls import callee
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import require
from passes.trt.network.translate import can_cross

# Cheap, and unlikely to fail on the sizes for which their branch is not taken.
_MASK_OPS = frozenset(
    """BroadcastTo ConcatV2 Const ExpandDims Fill MatrixBandPart NoOp OnesLike Pack Range Reshape Select Shape
    StridedSlice Tile Transpose ZerosLike""".split()  # noqa: SIM905
).union(traits.ELEMENTWISE, IF, (ARG, RETVAL, CONTROL_RET))
_ELEMENTWISE_OPS = frozenset({*traits.ELEMENTWISE, "Const", "Identity", ARG, RETVAL, CONTROL_RET})
_SAMPLES = 1, -1, 0, 7, -7


def _has_only(node: Node, ops: frozenset[str]) -> bool:
    model = node.graph.model
    bodies = (model.functions.get(name, ()) for name in model.reachable_functions(node.callees))
    return all(each.op in ops for body in bodies for each in body)


def can_speculate(node: Node, condition: Operand) -> bool:
    return condition.is_size and _has_only(node, _MASK_OPS)


def is_elementwise(node: Node) -> bool:
    """Computing both sides then costs less than a conditional, which waits for the host."""
    return _has_only(node, _ELEMENTWISE_OPS) and all(can_cross(value) for value in node.outputs)


def risks_equal_choices(node: Node) -> bool:
    """Whether elementwise branches may compute the same, which no pass has seen, as they are two functions.

    Results that differ on some numbers cannot be found equal by TensorRT.
    """
    if not workarounds.EQUAL_CHOICES.applies:
        return False
    inputs, random = node.inputs[1:], np.random.default_rng(0)
    branches = [callee(node, node.attr(name), inputs) for name in ("then_branch", "else_branch")]
    if not all(map(can_cross, inputs)):
        return True
    undecided = {
        index
        for index, pair in enumerate(zip(*(branch.results for branch in branches)))
        if any(before_identities(result).node.op != ARG for result in pair)
    }
    try:
        with reproducibility.waived():
            for number in _SAMPLES:
                samples = {
                    x: np.asarray(_sample(x, number * random.uniform(1, 2)), x.dtype.numpy) for x in inputs
                }
                arrays = [samples[x] if x.constant is None else x.constant for x in inputs]
                then, otherwise = (_results(branch, arrays) for branch in branches)
                undecided = {at for at in undecided if np.allclose(then[at], otherwise[at], equal_nan=True)}
    except (CannotEvaluate, ValueError):  # The latter for results of different shapes.
        pass
    return bool(undecided)


def _sample(value: Value, number: float) -> float:
    return abs(number) if value.dtype.numpy.kind == "u" else number


def _results(branch: Function, arguments: list[Array]) -> list[Array]:
    known = dict(zip(branch.arguments, arguments))
    for node in branch.sorted_nodes():
        if node.op == "Const":
            known[node.output] = node.attr("value").array
        elif node.op not in (ARG, RETVAL, CONTROL_RET):
            known.update(zip(node.outputs, evaluate(node, [known[x] for x in node.inputs])))
    return [known[result] for result in branch.results]


def select_any_shape(net: Net, condition: Operand, a: Operand, b: Operand) -> Operand:
    """`a if condition else b`. The other one is cut or padded to the same shape."""
    require(a.rank == b.rank, "its branches give results of different ranks")
    condition = net.stand_in(condition) > 0 if net.is_trial else condition
    sizes: list[Size] = [
        first
        if isinstance(first, int) and first == second
        else net.where(condition, net.vector([first]), second)
        for first, second in zip(net.sizes(a), net.sizes(b))
    ]
    dtype = a.dtype if a.dtype == b.dtype else np.float32
    a, b = (net.slice(net.cast(x, dtype), [0] * x.rank, sizes, mode="FILL") for x in (a, b))
    return net.where(condition, a, b)
