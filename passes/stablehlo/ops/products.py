"""Matrix products and Fourier transforms."""

from collections.abc import Sequence

from bindings.stablehlo import Operation
from passes.ir import DType, Value
from passes.stablehlo.emitter import require, same
from passes.stablehlo.translate import Scope, dtype_of, lowers
from passes.stablehlo.views import Held, View, cast, dense, size_of, sizes_of


def product_type(result: DType, *operands: View) -> DType:
    """The type to multiply in. StableHLO lets the result be wider or narrower than the operands."""
    if result.is_integer or result is DType.BOOL:
        return DType.INT64 if result.numpy.itemsize == 8 else DType.INT32
    floats = {result, *(x.dtype for x in operands if x.dtype.is_floating)}
    return result if len(floats) == 1 else max([DType.FLOAT32, *floats], key=lambda each: each.numpy.itemsize)


class _Factor:
    """An operand of `dot_general`, with its axes by role. `free` maps its other axes to the result's."""

    def __init__(self, x: View, op: Operation, side: str, first_free: int) -> None:
        self.view = x
        self.batch: list[int] = op.attrs[f"{side}_batching_dimensions"]
        self.summed: list[int] = op.attrs[f"{side}_contracting_dimensions"]
        others = [axis for axis in range(x.rank) if axis not in (*self.batch, *self.summed)]
        self.free = {axis: first_free + at for at, axis in enumerate(others)}
        # The others only repeat the result, as the axes that `vmap` adds do.
        self.held = [axis for axis in x.layout if axis is not None and axis in self.free]

    def sums_last_axis(self) -> bool:
        return [axis for axis in self.view.layout if axis in self.view.varying][-1:] == self.summed[-1:]

    def matrices(self, scope: Scope, outer: Sequence[int], *groups: Sequence[int]) -> Value:
        """The `outer` axes, then one axis for each group."""
        x = self.view
        value = dense(scope, x, [*outer, *(axis for group in groups for axis in group)])
        merged = [scope.product(sizes_of(scope, x.picked(group))) for group in groups]
        return scope.reshape(value, [*sizes_of(scope, x.picked(outer)), *merged])


@lowers("dot_general")
def dot_general(scope: Scope, op: Operation, lhs: View, rhs: View) -> View:
    result = dtype_of(op.results[0])
    lhs, rhs = (cast(scope, x, product_type(result, lhs, rhs)) for x in (lhs, rhs))
    a = _Factor(lhs, op, "lhs", len(op.attrs["lhs_batching_dimensions"]))
    b = _Factor(rhs, op, "rhs", len(a.batch) + len(a.free))
    sizes = [*sizes_of(scope, lhs.picked([*a.batch, *a.free])), *sizes_of(scope, rhs.picked(list(b.free)))]
    # `einsum` may put values before probabilities, but TensorRT finds attention only as `softmax @ values`.
    if b.sums_last_axis() and not a.sums_last_axis():
        a, b = b, a
    batch = [
        at
        for at, (left, right) in enumerate(zip(a.batch, b.batch))
        if isinstance(a.view.axes[left], Held)
        or isinstance(b.view.axes[right], Held)
        or not same(size_of(scope, a.view, left), 1)
    ]
    # Against one matrix, all rows but the last stay as batch axes, which saves two reshapes.
    spare = [] if batch else a.held[:-1]
    left = a.matrices(scope, [*(a.batch[at] for at in batch), *spare], a.held[len(spare) :], a.summed)
    right = b.matrices(scope, [b.batch[at] for at in batch], b.summed, b.held)
    product = scope.op("MatMul" if left.rank == 2 else "BatchMatMulV2", left, right)
    layout = [*batch, *(a.free[axis] for axis in a.held), *(b.free[axis] for axis in b.held)]
    product = scope.reshape(product, [sizes[axis] for axis in layout])
    return cast(scope, View.of(product, layout, sizes), result)


@lowers("fft")
def fourier_transform(scope: Scope, op: Operation, x: View) -> View:
    kind, lengths, result = op.attrs["fft_type"], op.attrs["fft_length"], dtype_of(op.results[0])
    require(1 <= len(lengths) <= 3, "it transforms more than three axes")
    name = kind + ("", "2D", "3D")[len(lengths) - 1]
    if "R" not in kind:
        return View.of(scope.op(name, dense(scope, x)))
    attrs = {"Tcomplex" if kind == "RFFT" else "Treal": result}
    return View.of(scope.op(name, dense(scope, x), scope.constant(lengths), **attrs))
