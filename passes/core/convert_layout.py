"""Change where convolutions and their kin keep their channels."""

from dataclasses import dataclass

import numpy as np

from passes.core._algebra.affine import BATCH_NORMS
from passes.core._algebra.facts import axes_of, permutation, transpose
from passes.core._algebra.sinking import sink_transposes
from passes.core.simplify_layout import CANCELLING_RULES
from passes.ir import Array, GraphpassError, Model, Node, Value
from passes.manager import Builder, Const, Context, Declined, Op, Outcome, apply_rules, register_pass, rule
from passes.ops import traits

_TRANSPOSED_CONVOLUTIONS = (*traits.TRANSPOSED_CONVOLUTION, "DepthwiseConv2dNativeBackpropInput")
_OPS = (
    *(*traits.CONVOLUTION, *_TRANSPOSED_CONVOLUTIONS),
    *("AvgPool", "AvgPool3D", "MaxPool", "MaxPool3D", "MaxPoolV2"),
    *("BiasAdd", "DepthToSpace", "SpaceToDepth", *sorted(BATCH_NORMS)),
)
_FORMATS = {"NHWC": {4: "NHWC", 5: "NDHWC"}, "NCHW": {4: "NCHW", 5: "NCDHW"}}
_ATTRS_BY_AXIS = ("strides", "dilations", "ksize", "explicit_paddings")
# The positions of inputs that hold a number for each axis.
_INPUTS_BY_AXIS = {"MaxPoolV2": (1, 2), **dict.fromkeys(_TRANSPOSED_CONVOLUTIONS, (0,))}


@rule(_OPS)
def change_data_format(build: Builder, target: str) -> Outcome:
    node, current = build.node, build.node.attr("data_format")
    if current in _FORMATS[target].values():
        return None
    position = 2 if node.op in _TRANSPOSED_CONVOLUTIONS else 0
    rank = node.inputs[position].rank if node.op == "BiasAdd" else len(current)
    if current == "NCHW_VECT_C" or rank is None:
        return Declined("the rank is unknown or the channels are vectorized")
    if node.op == "BiasAdd" and target == "NCHW" and rank < 4:
        return None
    order = [0, *range(2, rank), 1] if target == "NHWC" else [0, rank - 1, *range(1, rank - 1)]

    inputs = list(node.inputs)
    inputs[position] = transpose(build, inputs[position], order)
    for index in _INPUTS_BY_AXIS.get(node.op, ()):
        if (vector := _reordered(build, inputs[index], order)) is None:
            return Declined("the length of its sizes is unknown")
        inputs[index] = vector
    attrs = {
        name: np.reshape(numbers, (rank, -1))[order].reshape(-1).tolist()
        for name in _ATTRS_BY_AXIS
        if (numbers := node.attr(name, ())) and len(numbers) % rank == 0
    }
    data_format = target if node.op == "BiasAdd" else _FORMATS[target][rank]
    result, *statistics = build.like(node, *inputs, data_format=data_format, **attrs).node.outputs
    return [transpose(build, result, np.argsort(order)), *statistics]


def _reordered(build: Builder, vector: Value, order: list[int]) -> Value | None:
    if vector.shape == (2,):
        # Height and width alone mean the same in either layout.
        return vector
    if vector.shape != (len(order),):
        return None
    if (array := vector.constant) is not None:
        return build.constant(array[order])
    return build.op("GatherV2", vector, build.constant(order), build.constant(0))


@rule(Op("Sum|Mean|Prod|Max|Min|All|Any", Op("Transpose", "x", "_", name="moved"), Const("given")))
def reduce_before_transposing(build: Builder, x: Value, moved: Node, given: Array) -> Outcome:
    order = permutation(moved.output)
    if order is None or (axes := axes_of(given, len(order))) is None:
        return None
    reduced = np.array([order[axis] for axis in axes], np.int32)
    result = build.like(build.node, x, build.constant(reduced))
    kept = [axis for axis in order if build.node.attr("keep_dims") or axis not in reduced]
    return transpose(build, result, [sorted(kept).index(axis) for axis in kept])


@register_pass("convert-layout")
@dataclass(frozen=True)
class ConvertLayout:
    """Run convolutions, pools, batch normalizations, biases and depth-to-space ops in another layout.

    `target` is NHWC, which lets a graph made for a GPU run on a CPU, or NCHW. Inputs and outputs keep
    their layout, and the transposes between converted ops cancel. Kernels for the other layout may round
    differently.

    Example: `Conv2D(x, w, data_format="NCHW")` becomes `Transpose(Conv2D(Transpose(x, ...), w), ...)`.
    """

    target: str = "NHWC"

    def run(self, model: Model, context: Context) -> None:
        if (target := self.target.upper()) not in _FORMATS:
            raise GraphpassError(f"convert-layout's target is NHWC or NCHW, not {self.target!r}")
        apply_rules(
            model, [change_data_format.bind(target=target), *CANCELLING_RULES], context, pure_only=True
        )
        apply_rules(model, [reduce_before_transposing, *CANCELLING_RULES], context, pure_only=True)
        sink = sink_transposes.bind(movable=traits.ELEMENTWISE, rejected=set())
        apply_rules(model, [*CANCELLING_RULES, reduce_before_transposing, sink], context, pure_only=True)
