"""A branch on sizes whose results may differ in shape, which TensorRT's conditionals do not allow.

Decoders build their attention masks so: `if length > 1`, a causal one. Both sides are computed.
"""

import numpy as np

from passes.ir import Node
from passes.ir.semantics import ARG, CONTROL_RET, IF, RETVAL
from passes.ops import traits
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import require

# Cheap, and unlikely to fail on the sizes for which their branch is not taken.
_MASK_OPS = frozenset(
    """BroadcastTo ConcatV2 Const ExpandDims Fill MatrixBandPart NoOp OnesLike Pack Range Reshape Select Shape
    StridedSlice Tile Transpose ZerosLike""".split()  # noqa: SIM905
).union(traits.ELEMENTWISE, IF, (ARG, RETVAL, CONTROL_RET))


def can_speculate(node: Node, condition: Operand) -> bool:
    model = node.graph.model
    bodies = (model.functions.get(name, ()) for name in model.reachable_functions(node.callees))
    return condition.is_size and all(each.op in _MASK_OPS for body in bodies for each in body)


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
