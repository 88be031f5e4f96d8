"""Sorting, and the largest elements."""

from collections.abc import Sequence

import numpy as np

from bindings.stablehlo import Block, Operation, Variable
from passes.ir import DType
from passes.stablehlo.emitter import Size, Unsupported
from passes.stablehlo.translate import Scope, dtype_of, lowers
from passes.stablehlo.views import View, apply, cast, dense, scalar, size_of


def _top(scope: Scope, op: Operation, x: View, count: Size) -> Sequence[View]:
    values, indices = map(View.of, scope.multi_op("TopKV2", dense(scope, x), count))
    return values, cast(scope, indices, dtype_of(op.results[1]))


@lowers("composite @chlo.top_k", "custom_call @mhlo.topk")
def top_k(scope: Scope, op: Operation, x: View) -> Sequence[View]:
    return _top(scope, op, x, (op.attrs.get("composite_attributes") or op.attrs["mhlo.attributes"])["k"])


@lowers("custom_call @stablehlo.dynamic_top_k")
def dynamic_top_k(scope: Scope, op: Operation, x: View, count: View) -> Sequence[View]:
    return _top(scope, op, x, scope.as_size(scalar(scope, count)))


@lowers("custom_call @ApproxTopK")
def approximate_top_k(scope: Scope, op: Operation, x: View, indices: View, *initial: View) -> Sequence[View]:
    """Exact, as XLA computes it on anything but a TPU."""
    axis = op.attrs["mhlo.backend_config"]["reduction_dim"]
    comparator = scope.program.functions[op.attrs["called_computations"][0]]
    return _sorted(scope, comparator, [x, indices], axis, op.results[0].shape[axis])


def _direction(scope: Scope, comparator: Block) -> str:
    """LT or GT, if the comparator orders by the first operand alone."""
    definitions = {op.results[0]: op for op in comparator.operations}

    def source(key: Variable) -> Variable:
        """JAX replaces -0.0 and each NaN by one constant before it compares."""
        while (op := definitions.get(key)) and op.name == "select":
            test = definitions.get(op.operands[0])
            known = scope.program.views.get(op.operands[1])
            local = definitions.get(op.operands[1])
            number = known.number if known else local.attrs.get("value") if local else None
            if (
                test is None
                or test.name != "compare"
                or number is None
                or not (number == 0 or np.isnan(number))
            ):
                break
            if test.attrs["comparison_direction"] != ("EQ" if number == 0 else "NE"):
                break
            key = op.operands[2]
        return key

    last = definitions.get(comparator.results[0])
    if last and last.name == "compare" and list(map(source, last.operands)) == comparator.arguments[:2]:
        return str(last.attrs["comparison_direction"])
    return ""


@lowers("sort")
def sort(scope: Scope, op: Operation, *operands: View) -> Sequence[View]:
    return _sorted(scope, op.regions[0], operands, op.attrs.get("dimension", -1) % operands[0].rank)


def _sorted(
    scope: Scope, comparator: Block, operands: Sequence[View], axis: int, count: int | None = None
) -> Sequence[View]:
    """The first `count` along the axis, or all. TopKV2 is stable, and puts the largest first."""
    if (direction := _direction(scope, comparator)) not in ("LT", "GT"):
        raise Unsupported("it does not order by its first operand alone")
    key = cast(scope, operands[0], DType.INT32) if operands[0].dtype is DType.BOOL else operands[0]
    if key.dtype.is_floating:
        infinity = View.of(scope.constant(np.inf, key.dtype))
        key = apply(scope, "SelectV2", apply(scope, "IsNan", key), infinity, key)
    if direction == "LT":
        key = apply(scope, "Neg" if key.dtype.is_floating else "Invert", key)
    layout = [*(each for each in range(key.rank) if each != axis), axis]
    kept, last = size_of(scope, key, axis) if count is None else count, key.rank - 1
    order = scope.multi_op("TopKV2", dense(scope, key, layout), kept)[1]
    return [
        View.of(scope.op("GatherV2", dense(scope, x, layout), order, last, batch_dims=last), layout)
        for x in operands
    ]
