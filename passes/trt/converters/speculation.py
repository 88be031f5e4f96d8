"""Branches of which both sides are computed.

That is the only way where their results may differ in shape, which TensorRT's conditionals do not allow.
Decoders build their attention masks so: `if length > 1`, a causal one.
"""

from collections.abc import Sequence

import numpy as np

from passes.ir import Node
from passes.ir.semantics import ARG, CASE, CONTROL_RET, IF, RETVAL
from passes.ops import traits
from passes.trt.converters.lists import TensorList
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
_POINTWISE_OPS = frozenset(
    """BiasAdd ClipByValue Const Div DivNoNan Fill FloorDiv FloorMod Mod MulNoNan NoOp OnesLike Rank Rint
    Select Shape Size TruncateDiv TruncateMod ZerosLike""".split()  # noqa: SIM905
).union(traits.ELEMENTWISE, traits.IDENTITY, IF, CASE, (ARG, RETVAL, CONTROL_RET))
# Each takes one pass over its operands, and reads no place that data chooses.
_LIGHT_OPS = frozenset(
    """All Any LogSoftmax Max Mean Min MirrorPad Pad PadV2 Prod ReverseV2 Slice Softmax Split SplitV Squeeze
    Sum Unpack _EngineGelu _EngineNormalize _EngineWiden""".split()  # noqa: SIM905
).union(_MASK_OPS, _POINTWISE_OPS)
# These cost more, but also do no harm on the values for which their branch is not taken.
_HARMLESS_OPS = frozenset(
    "AvgPool Cumsum Einsum FusedBatchNormV3 MaxPool _EngineConv2D _EngineDepthwise".split()  # noqa: SIM905
).union(_LIGHT_OPS, traits.MATRIX_PRODUCT, traits.CONVOLUTION)


def _has_only(node: Node, ops: frozenset[str]) -> bool:
    model = node.graph.model
    bodies = (model.functions.get(name, ()) for name in model.reachable_functions(node.callees))
    return all(each.op in ops for body in bodies for each in body)


def can_speculate(node: Node, condition: Operand) -> bool:
    return condition.is_size and _has_only(node, _MASK_OPS)


def forbids_conditional(operands: Sequence[Operand]) -> bool:
    """A branch can also make a tensor of unknown size from a size that it is given."""
    tensors = [x.stacked if isinstance(x, TensorList) else x for x in operands]
    is_dynamic = any(None in x.shape or (x.is_size and x.array is None) for x in tensors if x is not None)
    return is_dynamic and workarounds.DYNAMIC_CONDITIONAL.applies


def computes_every_side(node: Node, choice: Operand, operands: Sequence[Operand]) -> bool:
    """Where that costs less than a conditional, which waits for the host, or where one would be wrong."""
    if choice.is_size:  # It may be there to keep the sizes from an op that would fail.
        ops = _POINTWISE_OPS | _MASK_OPS
    else:
        ops = _HARMLESS_OPS if forbids_conditional(operands) else _LIGHT_OPS
    return _has_only(node, ops) and all(can_cross(value) for value in node.outputs)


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
