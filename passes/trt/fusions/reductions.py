"""Reductions over the pixels of an image."""

from passes.ir import Array, Node, Value
from passes.ir.shape import static
from passes.manager import Builder, Const, Op, Outcome, rule
from passes.ops import traits

# A pool gives each image and channel a thread, which pays once there are many of them.
_MIN_POOLED_BATCH = 16
_MAX_DISTANCE = 5
_REDUCTION = Op("Mean|Sum|Max|Min", "x", Const("axes"), name="reduction", single_use=True, keep_dims=False)


@rule(Op("Reshape", _REDUCTION, "_"))
def keep_reduced_axes(build: Builder, x: Value, axes: Array, reduction: Node) -> Outcome:
    """Squeeze-and-excite drops the pooled axes and puts them back, which costs a transpose each way."""
    if not x.shape:
        return None
    reduced = {axis % len(x.shape) for axis in axes.reshape(-1).tolist()}
    if build.node.output.shape != tuple(1 if axis in reduced else dim for axis, dim in enumerate(x.shape)):
        return None
    return build.like(reduction, *reduction.inputs, keep_dims=True)


@rule(Op("Mean", "x", Const("axes")))
def mean_as_pool(build: Builder, x: Value, axes: Array) -> Outcome:
    shape = static(x.shape)
    if not shape or len(shape) != 4 or 0 in shape or not x.dtype.is_floating:
        return None
    if sorted(axes.reshape(-1) % 4) != [1, 2] or shape[0] < _MIN_POOLED_BATCH:
        return None
    if not _follows_convolution(x):
        return None
    pooled = build.op("AvgPool", x, ksize=[1, *shape[1:3], 1], strides=[1, 1, 1, 1], padding="VALID")
    return pooled if build.node.attr("keep_dims") else build.op("Squeeze", pooled, squeeze_dims=[1, 2])


def _follows_convolution(x: Value) -> bool:
    """Anything else may not be in the layout that a pool needs."""
    nodes = [x.node]
    for _ in range(_MAX_DISTANCE):
        if any(node.op in traits.CONVOLUTION_2D for node in nodes):
            return True
        nodes = [value.node for node in nodes for value in node.inputs if value.shape == x.shape]
    return False
