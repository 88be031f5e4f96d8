"""What converters build with: NumPy-like operations that keep track of layouts."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bindings import tensorrt
from passes.ir import DType
from passes.trt.network import workarounds
from passes.trt.network.fused_reads import FusedReads
from passes.trt.network.layers import Layers
from passes.trt.network.operand import Layout, Operand, Size, Term, natural
from passes.trt.network.registry import BYTES, Unsupported, require
from passes.trt.network.uniform import UniformTensors

_MAX_CONSTANT_IOTA = 4096
_MAX_FOLDED = 2**20
_REDUCING = frozenset({"normalization", "normalization_v2", "reduce", "softmax", "topk"})
_EXACT: dict[str, np.ufunc] = {
    "SUM": np.add,
    "SUB": np.subtract,
    "PROD": np.multiply,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "NEG": np.negative,
    "LESS": np.less,
    "GREATER": np.greater,
    "EQUAL": np.equal,
    "AND": np.logical_and,
    "OR": np.logical_or,
    "NOT": np.logical_not,
}


class Net(Layers):
    """A TensorRT network under construction. Operation names are those of TensorRT's enums."""

    def __init__(self, precision: str = "fp32", is_trial: bool = False) -> None:
        super().__init__(is_trial)
        self.precision = precision
        # The type in which the node being converted computes what TensorFlow has as float32.
        self.float_type: np.dtype[Any] = np.dtype(np.float32)
        # Whether TensorRT knows that the inputs' unknown sizes along each axis are equal.
        self.has_tied_sizes = False
        # For TWIN_PRODUCTS: by type and shape of matrix, how the first product with one counts its rows.
        self.row_formulas: dict[object, tuple[int, int]] = {}
        self._fused_reads = FusedReads()
        self._uniform = UniformTensors()

    def add(self, kind: str, *arguments: Any, inputs: Any = None, **settings: Any) -> Any:
        if kind in _REDUCING and not self.is_trial and workarounds.TWO_READS.applies:
            for reader, index in self._fused_reads.second_reads(arguments[0]):
                x = self.wrap(reader.get_input(index))
                axis = next(axis for axis, size in enumerate(x.shape) if size != 1)
                reader.set_input(index, self.held(self.copied(x, axis)))
        layer = super().add(kind, *arguments, inputs=inputs, **settings)
        self._fused_reads.note_layer(kind, layer)
        return layer

    # Element by element

    def cast(self, x: Operand, dtype: DTypeLike) -> Operand:
        wanted = np.dtype(dtype)
        if x.dtype == wanted:
            return x
        if wanted not in x.casts:
            if x.array is not None:
                x.casts[wanted] = self.constant(x.array.astype(wanted))
            elif wanted == np.uint8:
                # TensorRT has this type only at a network's boundary, so `output` adds the layer.
                x.casts[wanted] = Operand(self, wanted, x.shape, x.layout, None)
                x.casts[wanted].casts[np.dtype(np.float32)] = self.cast(x, np.float32)
            else:
                result = self.result(self.add("cast", self.held(x), tensorrt.dtype_of(wanted)), x.layout)
                x.casts[wanted] = self._uniform.note(result, x, lambda number: self.cast(number, wanted))
            x.casts[wanted].cast_from = x
        return x.casts[wanted]

    def unary(self, operation: str, x: Operand) -> Operand:
        if (known := self._folded(operation, [x])) is not None:
            return known
        if operation == "NEG" and not x.is_floating:
            # TensorRT documents this layer for floating-point types only.
            return 0 - x
        layer = self.add("unary", self.held(x), getattr(self.trt.UnaryOperation, operation))
        return self._uniform.note(self.result(layer, x.layout), x, partial(self.unary, operation))

    def activation(self, kind: str, x: Operand, **alpha_and_beta: Any) -> Operand:
        layer = self.add("activation", self.held(x), getattr(self.trt.ActivationType, kind), **alpha_and_beta)
        again = partial(self.activation, kind, **alpha_and_beta)
        return self._uniform.note(self.result(layer, x.layout), x, again)

    def binary(self, operation: str, a: Term, b: Term) -> Operand:
        """Broadcasts as NumPy does."""
        operands = self._typed(a, b)
        if operation in ("DIV", "FLOOR_DIV"):
            _require_quotient(*operands)
        if (known := self._folded(operation, operands)) is not None:
            return known
        if (uniform := self._uniform.combined(operation, *operands)) is not None:
            return uniform
        tensors, layout = self.aligned(operands)
        layer = self.add("elementwise", *tensors, getattr(self.trt.ElementWiseOperation, operation))
        return self.result(layer, layout)

    def equal(self, a: Term, b: Term) -> Operand:
        return self.binary("EQUAL", a, b)

    def truncate(self, x: Operand) -> Operand:
        """Round towards zero."""
        return self.where(x < 0, self.unary("CEIL", x), self.unary("FLOOR", x)) if x.is_floating else x

    def wrap_around(self, x: Operand, dtype: DType) -> Operand:
        """Whole numbers modulo 256, in the range of `dtype`, if that has 8 bits."""
        if dtype not in BYTES:
            return x
        return x - (x + (128 if dtype is DType.INT8 else 0)) // 256 * 256

    def where(self, condition: Operand, a: Term, b: Term) -> Operand:
        tensors, layout = self.aligned([condition, *self._typed(a, b)])
        return self.result(self.add("select", *tensors), layout)

    def aligned(self, operands: Sequence[Operand]) -> tuple[list[Any], Layout]:
        """Tensors of one rank and one layout, chosen so as to transpose as little as possible."""
        rank = max(x.rank for x in operands)
        leader = max(
            operands,
            key=lambda x: (
                x.rank,
                x.array is None,
                sum(size != 1 for size in x.shape),
                # Images go on to convolutions, and sequences to products and layer norms.
                (x.layout != natural(rank)) == (rank != 3),
            ),
        )
        layout = leader.layout
        return [self.tensor(self.expand_dims(x, range(rank - x.rank)), layout) for x in operands], layout

    def _folded(self, operation: str, operands: Sequence[Operand]) -> Operand | None:
        """TensorRT's own folding of integers and booleans fails on some operations."""
        arrays = [x.array for x in operands if x.array is not None and not x.is_floating]
        if len(arrays) < len(operands) or operation not in _EXACT or np.broadcast(*arrays).size > _MAX_FOLDED:
            return None
        return self.constant(_EXACT[operation](*arrays))

    def _typed(self, *terms: Term) -> list[Operand]:
        dtype = next((term.dtype for term in terms if isinstance(term, Operand)), self.float_type)
        return [term if isinstance(term, Operand) else self.constant(term, dtype) for term in terms]

    # Sizes

    def size(self, x: Operand, axis: int) -> Size:
        if (known := x.shape[axis]) is not None:
            return known
        axis = x.axis(axis)
        if axis not in x.unknown_sizes:
            x.unknown_sizes[axis] = self.entry(self.result(self.add("shape", self.held(x))), x.position(axis))
        return x.unknown_sizes[axis]

    def sizes(self, x: Operand) -> list[Size]:
        return [self.size(x, axis) for axis in range(x.rank)]

    def as_sizes(self, x: Operand, what: str) -> list[Size]:
        """The entries of an integer operand, in row-major order, for use as sizes or offsets."""
        if x.array is not None:
            return [int(entry) for entry in x.array.flat]
        require(x.is_size, f"{what} depends on data, not only on shapes")
        count = int(np.prod([x.static_size(axis, f"the length of {what}") for axis in range(x.rank)]))
        return [self.as_size(x, index, what) for index in range(count)]

    def as_size(self, x: Operand, index: int, what: str) -> Size:
        """One of `as_sizes`, which may be known although the others depend on data."""
        if x.array is not None:
            return int(x.array.flat[index])
        if x.elements is not None and (known := x.elements[index]) is not None:
            return known
        require(x.is_size, f"{what} depends on data, not only on shapes")
        return self.entry(x if x.rank == 1 else self.reshape(x, [-1]), index)

    def vector(self, sizes: Sequence[Size]) -> Operand:
        """An int64 vector of the sizes."""
        if not any(isinstance(size, Operand) for size in sizes):
            return self.constant(np.array(sizes, np.int64))
        return self.concat([s if isinstance(s, Operand) else self.constant([s], np.int64) for s in sizes], 0)

    def maximum(self, a: Size, b: Size) -> Size:
        return max(a, b) if isinstance(a, int) and isinstance(b, int) else self.binary("MAX", a, b)

    def minimum(self, a: Size, b: Size) -> Size:
        return min(a, b) if isinstance(a, int) and isinstance(b, int) else self.binary("MIN", a, b)

    def entry(self, vector: Operand, index: int) -> Operand:
        """One element of an integer vector, in the form of a size."""
        return self.slice(self.cast(vector, np.int64), [index], [1])

    def iota(self, count: Size, dtype: DTypeLike) -> Operand:
        """As `numpy.arange(count)`."""
        if isinstance(count, int) and count <= _MAX_CONSTANT_IOTA:
            return self.constant(np.arange(count), dtype)
        shape, start, step = self.vector([count]), self.constant(0, np.int32), self.constant([1], np.int32)
        layer = self.add(
            "fill",
            (1,),
            self.trt.FillOperation.LINSPACE,
            tensorrt.dtype_of(np.int32),
            inputs=dict(enumerate(map(self.tensor, (shape, start, step)))),
        )
        return self.cast(self.result(layer), dtype)

    # Rearranging

    def transpose(self, x: Operand, order: Sequence[int]) -> Operand:
        """Adds no layer: only the layout changes."""
        if x.array is not None:
            return self.constant(x.array.transpose(order))
        layout = tuple(list(order).index(axis) for axis in x.layout)
        return Operand(self, x.dtype, tuple(x.shape[axis] for axis in order), layout, self.held(x))

    def reshape(self, x: Operand, sizes: Sequence[Size]) -> Operand:
        """One size may be -1."""
        known = [size for size in sizes if isinstance(size, int)]
        if len(known) == len(sizes):
            if x.array is not None:
                return self.constant(x.array.reshape(known))
            if x.shape == tuple(known):
                return x
        return self._shuffle(x, natural(x.rank), sizes, natural(len(sizes)))

    def expand_dims(self, x: Operand, axes: Sequence[int]) -> Operand:
        """Insert axes of size 1, numbered as in the result."""
        if not axes:
            return x
        if x.array is not None:
            return self.constant(np.expand_dims(x.array, tuple(axes)))
        rank = x.rank + len(axes)
        kept = [axis for axis in range(rank) if axis not in axes]
        # New axes keep their own positions, around the old ones in their present order.
        old = iter(x.layout)
        layout = tuple(axis if axis in axes else kept[next(old)] for axis in range(rank))
        sizes = [1 if axis in axes else self.size(x, kept.index(axis)) for axis in layout]
        return self._shuffle(x, x.layout, sizes, layout)

    def squeeze(self, x: Operand, axes: Sequence[int]) -> Operand:
        """Remove axes of size 1."""
        if not axes:
            return x
        if x.array is not None:
            return self.constant(x.array.squeeze(tuple(axes)))
        sizes = [self.size(x, axis) for axis in x.layout if axis not in axes]
        return self._shuffle(x, x.layout, sizes, _without(x.layout, axes))

    def _shuffle(self, x: Operand, source: Layout, sizes: Sequence[Size], layout: Layout) -> Operand:
        layer = self.add("shuffle", self.tensor(x, source), zero_is_placeholder=False)
        if any(isinstance(size, Operand) for size in sizes):
            layer.set_input(1, self.tensor(self.vector(sizes)))
        else:
            layer.reshape_dims = tuple(sizes)
        return self._uniform.note(self.result(layer, layout), x)

    def concat(self, operands: Sequence[Operand], axis: int) -> Operand:
        require(len({x.rank for x in operands}) == 1, "the ranks differ")
        operands = [x for x in operands if x.shape[x.axis(axis)] != 0] or operands[:1]
        if len(operands) == 1:
            return operands[0]
        operands = [self._copied_if_convolved(x) if x.position(axis) > 1 else x for x in operands]
        tensors, layout = self.aligned(operands)
        return self.result(
            self.add("concatenation", tensors, axis=layout.index(operands[0].axis(axis))), layout
        )

    def slice(
        self,
        x: Operand,
        starts: Sequence[Size],
        sizes: Sequence[Size],
        strides: Sequence[Size] | None = None,
        mode: str = "STRICT_BOUNDS",
        fill: Term = 0,
    ) -> Operand:
        """Reads outside `x` follow the sample mode: FILL, REFLECT, WRAP or CLAMP."""
        strides = strides or [1] * x.rank
        wholes = [x.unknown_sizes.get(axis, size) for axis, size in enumerate(x.shape)]
        if [*starts, *strides, *sizes] == [0] * x.rank + [1] * x.rank + wholes:
            return x
        x = x if mode == "STRICT_BOUNDS" else self._copied_if_convolved(x)
        layer = self.add("slice", self.held(x), (0,) * x.rank, (1,) * x.rank, (1,) * x.rank)
        layer.mode = getattr(self.trt.SampleMode, mode)
        fields = {"start": starts, "shape": sizes, "stride": strides}
        for index, (name, entries) in enumerate(fields.items(), 1):
            held = [entries[axis] for axis in x.layout]
            if any(isinstance(entry, Operand) for entry in held):
                layer.set_input(index, self.tensor(self.vector(held)))
            else:
                setattr(layer, name, tuple(held))
        if mode != "FILL":
            return self._uniform.note(self.result(layer, x.layout), x)
        layer.set_input(4, self.tensor(self._typed(x, fill)[1]))
        return self.result(layer, x.layout)

    def _copied_if_convolved(self, x: Operand) -> Operand:
        is_convolved = x.array is None and self.held(x) in self.convolved
        return self.copied(x, x.layout[1]) if is_convolved and workarounds.CONVOLUTION_IN_PLACE.applies else x

    def copied(self, x: Operand, axis: int) -> Operand:
        """A copy that TensorRT fuses nothing across: a gather of one element too many along the axis."""
        size = self.size(x, axis)
        positions = self.iota(size + 1, np.int64)
        indices = self.tensor(self.cast(positions * self.cast(positions < size, np.int64), np.int32))
        wider = self.result(self.add("gather", self.held(x), indices, x.position(axis)), x.layout)
        return self.slice_axis(wider, axis, 0, size)

    def slice_axis(self, x: Operand, axis: int, start: Size, size: Size, stride: Size = 1) -> Operand:
        starts: list[Size] = [0] * x.rank
        strides: list[Size] = [1] * x.rank
        sizes = self.sizes(x)
        starts[axis], sizes[axis], strides[axis] = start, size, stride
        return self.slice(x, starts, sizes, strides)

    def flip(self, x: Operand, axes: Sequence[int]) -> Operand:
        flipped, sizes = {x.axis(axis) for axis in axes}, self.sizes(x)
        starts = [size - 1 if axis in flipped else 0 for axis, size in enumerate(sizes)]
        return self.slice(x, starts, sizes, [-1 if axis in flipped else 1 for axis in range(x.rank)])

    def pad(
        self, x: Operand, amounts: Sequence[tuple[Size, Size]], mode: str = "FILL", fill: Term = 0
    ) -> Operand:
        """`amounts` has what to add before and after on each axis."""
        if all(isinstance(amount, int) and amount == 0 for pair in amounts for amount in pair):
            return x
        sizes = [size + before + after for size, (before, after) in zip(self.sizes(x), amounts)]
        return self.slice(x, [-before for before, _ in amounts], sizes, mode=mode, fill=fill)

    def broadcast_to(self, x: Operand, sizes: Sequence[Size]) -> Operand:
        x = self.expand_dims(x, range(len(sizes) - x.rank))
        # A stride of 0 repeats an axis of size 1.
        return self.slice(
            x, [0] * x.rank, sizes, [self.minimum(self.maximum(n - 1, 0), 1) for n in self.sizes(x)]
        )

    def take(self, x: Operand, indices: Operand, axis: int) -> Operand:
        """As `numpy.take`, for indices that are not negative."""
        return self.result(self.add("gather", self.tensor(x), self.tensor(indices), x.axis(axis)))

    # Combining

    def reduce(self, operation: str, x: Operand, axes: Sequence[int], keep_dims: bool = False) -> Operand:
        axes = [x.axis(axis) for axis in axes]
        if not axes:
            return x
        # The transpose does not build in a loop's condition, where everything is reduced to a scalar.
        is_condition = len(self.calls) > 1 and len(axes) == x.rank and not keep_dims
        if workarounds.crosses_short_rows(x, axes) and not is_condition:
            kept, reduced = ([axis for axis in x.layout if (axis in axes) == side] for side in (False, True))
            layout = (*kept, *reduced)
            # A transpose that moves only axes of size 1 is none to TensorRT.
            before, after = ([axis for axis in each if x.shape[axis] != 1] for each in (x.layout, layout))
            if before == after:
                for axis in reduced:
                    x = self.reduce(operation, x, [axis], keep_dims=True) if x.shape[axis] != 1 else x
                return x if keep_dims else self.squeeze(x, axes)
            x = self.wrap(self.tensor(x, layout), layout)
        kind = getattr(self.trt.ReduceOperation, operation)
        layer = self.add("reduce", self.held(x), kind, self.axes_mask(x, axes), keep_dims)
        return self.result(layer, x.layout if keep_dims else _without(x.layout, axes))

    def axes_mask(self, x: Operand, axes: Sequence[int]) -> int:
        """TensorRT's bit mask for axes of `held(x)`."""
        return sum({1 << x.position(axis) for axis in axes})

    def matmul(self, a: Operand, b: Operand) -> Operand:
        """As `numpy.matmul`, for operands of rank 2 or more."""
        return self.product(a, b, is_safe_with_one_row=False)

    def product(self, a: Operand, b: Operand, *, is_safe_with_one_row: bool) -> Operand:
        if min(a.rank, b.rank) < 2:
            raise Unsupported("an operand has fewer than 2 dimensions")
        rank = max(a.rank, b.rank)
        a, b = (self.expand_dims(x, range(rank - x.rank)) for x in (a, b))
        if (
            a.shape[-2] not in (1, None)
            or set(b.shape[:-2]) <= {1}
            or (is_safe_with_one_row and a.shape[-2] is None)
            or not workarounds.ONE_ROW_PRODUCT.applies
        ):
            return self._product(a, b)
        padded = self.pad(a, [*[(0, 0)] * (rank - 2), (0, 1), (0, 0)])
        return self.slice_axis(self._product(padded, b), rank - 2, 0, self.size(a, -2))

    def _product(self, a: Operand, b: Operand) -> Operand:
        rank = a.rank
        swapped = (*range(rank - 2), rank - 1, rank - 2)
        arguments = []
        for x in (a, b):
            # The layer can transpose for free.
            is_swapped = x.layout[-1] == rank - 2
            arguments.append(self.tensor(x, swapped if is_swapped else None))
            arguments.append(getattr(self.trt.MatrixOperation, "TRANSPOSE" if is_swapped else "NONE"))
        return self.result(self.add("matrix_multiply", *arguments))


def _require_quotient(a: Operand, b: Operand) -> None:
    """TensorRT divides constant integers as it builds, where a fault would end the process."""
    if b.array is not None and not b.is_floating:
        require(b.array.all(), "it divides an integer by zero")
        is_least = a.array is not None and (a.array == np.iinfo(a.dtype).min).any()
        require(not (is_least and (b.array == -1).any()), "its quotient overflows")


def _without(layout: Layout, axes: Sequence[int]) -> Layout:
    kept = sorted(set(layout) - set(axes))
    return tuple(kept.index(axis) for axis in layout if axis not in axes)
