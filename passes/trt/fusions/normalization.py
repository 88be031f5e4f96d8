"""Layer normalization, in the forms that TensorFlow and Keras 2 and 3 write it.

One layer keeps its sums in float32 while its input and output stay in the engine's precision.
"""

import numpy as np

from passes.ir import Array, Model, Node, Value
from passes.manager import (
    Builder,
    Const,
    Context,
    Declined,
    Either,
    Op,
    Outcome,
    Rule,
    apply_rules,
    register_pass,
    rule,
)
from passes.ops import traits
from passes.trt.network.private_ops import NORMALIZE, private_op


def _mean(of: Op | str) -> Op:
    return Op("Mean", of, Const("axes"), keep_dims=True)


_MEAN = _mean("x")
_CENTERED = Op("Sub", "x", _MEAN)
_SQUARES = Either(
    Op("Square", _CENTERED), Op("SquaredDifference", "x", _MEAN), Op("Mul", _CENTERED, _CENTERED)
)
_DIFFERENCE = Either(
    Op("Sub", _mean(Op("Square", _CENTERED)), Op("Square", _mean(_CENTERED))),
    Op("Sub", _mean(Op("Square", "x")), Op("Square", _MEAN)),
)
_VARIANCE = Either(
    Op("Mean", _SQUARES, Const("axes"), keep_dims=True),
    _DIFFERENCE,
    Op("Maximum", _DIFFERENCE, Const(equal_to=0)),
)
_SHIFTED = Op(traits.ADD, _VARIANCE, Const("epsilon"))
_INVERSE = Op("Rsqrt", _SHIFTED)
_FACTOR = Either(Op("Mul", _INVERSE, Const("scale"), name="factor"), Op("Rsqrt", _SHIFTED, name="factor"))
_OFFSET = Either(
    Op("Sub", Const("shift"), Op("Mul", _MEAN, _FACTOR)),
    Op(traits.ADD, Op("Mul", Op("Neg", _MEAN), _FACTOR), Const("shift")),
    Op("Mul", Op("Neg", _MEAN), _FACTOR),
)


def _parameter_shape(x: Value, axes: list[int]) -> tuple[int, ...] | None:
    """The shape of a scale over those axes, if their sizes are known."""
    dims = [dim if axis in axes else 1 for axis, dim in enumerate(x.shape or ())]
    known = tuple(dim for dim in dims if isinstance(dim, int))
    return known if len(known) == len(dims) else None


def _fits(array: Array, shape: tuple[int, ...]) -> bool:
    return array.ndim <= len(shape) and all(a in (1, b) for a, b in zip(array.shape[::-1], shape[::-1]))


def _normalize(
    build: Builder,
    x: Value,
    axes: Array,
    epsilon: Array,
    scale: Array | None = None,
    shift: Array | None = None,
    factor: Node | None = None,
) -> Outcome:
    if not x.rank or not x.dtype.is_floating or epsilon.size != 1 or epsilon.ndim > x.rank:
        return None
    listed = sorted({axis % x.rank for axis in axes.reshape(-1).tolist()})
    if not listed or listed != list(range(listed[0], x.rank)) or listed[0] == 0:
        return Declined("the axes are not the last ones")
    shape = _parameter_shape(x, listed)
    parameters = [np.ones(()) if scale is None else scale, np.zeros(()) if shift is None else shift]
    if shape is None or not all(_fits(each, shape) for each in parameters):
        return Declined("the scale and shift do not follow the normalized axes")
    constants = [build.constant(np.broadcast_to(each, shape), x.dtype) for each in parameters]
    return private_op(build, NORMALIZE, x, *constants, axes=listed, epsilon=float(epsilon.item()))


@rule(
    Op(
        ("Mul", "BiasAdd", *traits.ADD),
        Op(NORMALIZE, "x", Const("scale"), Const("shift"), name="norm", single_use=True),
        Const("term"),
    )
)
def absorb_scale_or_shift(
    build: Builder, x: Value, scale: Array, shift: Array, norm: Node, term: Array
) -> Outcome:
    if not _fits(term, scale.shape) or build.node.attr("data_format", "NHWC") != "NHWC":
        return None
    scale, shift = (scale * term, shift * term) if build.node.op == "Mul" else (scale, shift + term)
    return build.like(norm, x, build.constant(scale), build.constant(shift))


_RULES = [
    Rule("layer_norm", Op("Mul", _CENTERED, _FACTOR), _normalize),
    Rule("layer_norm", Op("RealDiv", _CENTERED, Op("Sqrt", _SHIFTED)), _normalize),
    Rule("layer_norm", Op(traits.ADD, Op("Mul", "x", _FACTOR), _OFFSET), _normalize),
    absorb_scale_or_shift,
]


@register_pass("engine-layer-norm")
def fuse_layer_norms(model: Model, context: Context) -> None:
    """The ops of a layer normalization become one layer, which keeps its sums in float32.

    Example: `(x - mean) * Rsqrt(variance + epsilon) * scale + shift` becomes one layer.
    """
    apply_rules(model, _RULES, context)
