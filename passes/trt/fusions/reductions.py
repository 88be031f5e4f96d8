"""Reductions that keep their layout."""

from passes.ir import Array, Node, Value
from passes.manager import Builder, Const, Op, Outcome, rule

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
