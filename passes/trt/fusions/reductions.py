"""Reductions over the pixels of an image."""

from passes.ir import Array, Node, Value
from passes.ir.shape import static
from passes.manager import Builder, Const, Op, Outcome, register_pass, rule
from passes.ops import traits

_MAX_DISTANCE = 5
_REDUCTION = Op("Mean|Sum|Max|Min", "x", Const("axes"), name="reduction", single_use=True, keep_dims=False)


@register_pass("engine-keep-axes")
@rule(Op("Reshape", _REDUCTION, "_"))
def keep_reduced_axes(build: Builder, x: Value, axes: Array, reduction: Node) -> Outcome:
    """A reduction keeps the axes that a reshape would put back, which saves a transpose each way.

    Example: `Reshape(Mean(x, [1, 2]), [-1, 1, 1, c])` becomes `Mean(x, [1, 2], keep_dims=True)`.
    """
    if not x.shape:
        return None
    reduced = {axis % len(x.shape) for axis in axes.reshape(-1).tolist()}
    if build.node.output.shape != tuple(1 if axis in reduced else dim for axis, dim in enumerate(x.shape)):
        return None
    return build.like(reduction, *reduction.inputs, keep_dims=True)


@register_pass("engine-mean-as-pool")
@rule(Op("Mean", "x", Const("axes")))
def mean_as_pool(build: Builder, x: Value, axes: Array, *, min_batch: int = 16) -> Outcome:
    """A pool gives each image and channel a thread, which beats a reduction from `min-batch` images up.

    Example: `Mean(Conv2D(x, w), [1, 2])` of 32 images becomes an `AvgPool`.
    """
    shape = static(x.shape)
    if not shape or len(shape) != 4 or 0 in shape or not x.dtype.is_floating:
        return None
    if sorted(axes.reshape(-1) % 4) != [1, 2] or shape[0] < min_batch:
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
