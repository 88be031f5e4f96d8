"""Constants, sizes, and ops that only rearrange elements."""

from collections.abc import Sequence

from bindings.stablehlo import Operation
from passes.ir import DType
from passes.stablehlo.emitter import Size, require, same
from passes.stablehlo.translate import Scope, dtype_of, lowers
from passes.stablehlo.views import Held, View, broadcast, dense, elements, scalar, size_of, sizes_of


def result_sizes(scope: Scope, op: Operation, shape: View | None = None) -> list[Size]:
    """Those that the result's type declares, and for the others the entries of a dynamic op's operand."""
    declared = op.results[0].shape
    require(shape is not None or None not in declared, "a size of its result is unknown")
    computed = elements(scope, shape) if shape else []
    return [computed[axis] if size is None else size for axis, size in enumerate(declared)]


@lowers("constant")
def constant(scope: Scope, op: Operation) -> View:
    dtype, array = dtype_of(op.results[0]), op.attrs["value"]
    require(array is not None, f"jaxlib cannot read a constant of the type {dtype}")
    return View.of(scope.constant(array, dtype), None, result_sizes(scope, op))


@lowers("iota", "dynamic_iota")
def iota(scope: Scope, op: Operation, shape: View | None = None) -> View:
    sizes, axis = result_sizes(scope, op, shape), op.attrs["iota_dimension"]
    return View.of(scope.cast(scope.range(sizes[axis]), dtype_of(op.results[0])), [axis], sizes)


@lowers("get_dimension_size")
def dimension_size(scope: Scope, op: Operation, x: View) -> View:
    return View.of(scope.scalar(size_of(scope, x, op.attrs["dimension"])))


@lowers("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(scope: Scope, op: Operation, x: View, shape: View | None = None) -> View:
    return broadcast(scope, x, op.attrs["broadcast_dimensions"], result_sizes(scope, op, shape))


@lowers("transpose")
def transpose(scope: Scope, op: Operation, x: View) -> View:
    return x.picked(op.attrs["permutation"])


@lowers("reshape", "dynamic_reshape")
def reshape(scope: Scope, op: Operation, x: View, shape: View | None = None) -> View:
    sizes = result_sizes(scope, op, shape)
    if not x.varying:
        return View(x.value, tuple(sizes))
    return _with_unit_axes(x, sizes_of(scope, x), sizes) or View.of(scope.reshape(dense(scope, x), sizes))


def _with_unit_axes(x: View, old: Sequence[Size], new: Sequence[Size]) -> View | None:
    """The view of a reshape that only adds and removes axes of size 1."""
    before, after = ([size for size in sizes if not same(size, 1)] for sizes in (old, new))
    different = [pair for pair in zip(before, after) if not same(*pair)]
    # The counts of elements are equal, so one pair of unknown sizes is too.
    if len(before) != len(after) or len(different) > 1:
        return None
    axes: list[Held | Size] = []
    pending = list(zip(x.axes, old))
    for size in new:
        while pending and same(pending[0][1], 1) and not same(size, 1):
            pending.pop(0)
        axes.append(pending.pop(0)[0] if pending and same(pending[0][1], 1) == same(size, 1) else 1)
    return View(x.value, tuple(axes))


@lowers("concatenate")
def concatenate(scope: Scope, op: Operation, *parts: View) -> View:
    axis, lead = op.attrs["dimension"], parts[0]
    is_short = lead.rank == 1 and all(each.shape in ((1,), (2,)) for each in op.operands)
    if is_short and lead.dtype in (DType.INT32, DType.INT64):
        # Later ops can then tell which size each entry is.
        entries = [
            scope.element(dense(scope, x), index) if x.varying else scalar(scope, x)
            for x, operand in zip(parts, op.operands)
            for index in range(operand.shape[0] or 0)
        ]
        return View.of(scope.op("Pack", *entries))
    layout = lead.layout if all(isinstance(each, Held) for each in lead.axes) else list(range(lead.rank))
    values = [dense(scope, x, layout) for x in parts]
    return lead if len(parts) == 1 else View.of(scope.op("ConcatV2", *values, layout.index(axis)), layout)


def reversed_along(scope: Scope, x: View, axes: Sequence[int]) -> View:
    positions = [x.position(axis) for axis in axes if axis in x.varying]
    return x.holding(scope.op("ReverseV2", x.value, scope.constant(positions))) if positions else x


@lowers("reverse")
def reverse(scope: Scope, op: Operation, x: View) -> View:
    return reversed_along(scope, x, op.attrs["dimensions"])


@lowers(
    "optimization_barrier",
    "sdy.sharding_constraint",
    "sdy.reshard",
    "custom_call @Sharding",
    "custom_call @xla.sdy.FuncResultSharding",
    "custom_call @LayoutConstraint",
    "custom_call @annotate_device_placement",
)
def annotation(scope: Scope, op: Operation, *operands: View) -> Sequence[View]:
    """These tell the compiler where and when to compute their operands."""
    return operands
