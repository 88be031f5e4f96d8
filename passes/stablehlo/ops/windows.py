"""Reductions over windows: pools, and cumulative sums and products."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from bindings.stablehlo import Operation
from passes.ir import DType
from passes.stablehlo.emitter import Size, Unsupported, require, same
from passes.stablehlo.ops.elementwise import binary
from passes.stablehlo.ops.reductions import is_neutral, reducer_of
from passes.stablehlo.ops.slicing import dilated, padded, sliced
from passes.stablehlo.padding import named_padding, padding_of, window_counts
from passes.stablehlo.translate import Scope, lowers
from passes.stablehlo.views import View, apply, broadcast, dense, elements, sizes_of, spread

_REDUCERS = ("add", "multiply", "maximum", "minimum", "and", "or")
_CUMULATIVE = {"add": "Cumsum", "multiply": "Cumprod"}
# A window that no pool computes takes a slice for each of its elements.
_MAX_SLICES = 128


class _Window(NamedTuple):
    sizes: Sequence[Size]
    strides: Sequence[Size]
    dilations: Sequence[Size]
    padding: Sequence[tuple[Size, Size]]

    def moving_axes(self) -> list[int]:
        """Those along which the result is not just the operand."""
        facts = zip(self.sizes, self.strides, self.padding)
        return [
            a for a, (n, step, pair) in enumerate(facts) if not all(map(same, (n, step, *pair), (1, 1, 0, 0)))
        ]


@lowers("reduce_window", "custom_call @stablehlo.dynamic_reduce_window")
def reduce_window(scope: Scope, op: Operation, x: View, initial: View, *dynamic: View) -> View:
    body = op.regions[0] if op.regions else scope.program.functions[op.attrs["called_computations"][0]]
    reducer = reducer_of(body)
    require(reducer in _REDUCERS, "its body is not a sum, product, maximum, minimum, all or any")
    require(is_neutral(reducer, initial), "its initial value is not neutral")
    names = ("window_dimensions", "window_strides", "base_dilations", "window_dilations")
    sizes, strides, gaps, dilations = [elements(scope, each) for each in dynamic[:4]] or [
        op.attrs.get(name) or [1] * x.rank for name in names
    ]
    window = _Window(
        sizes, strides, dilations, padding_of(scope, op, x.rank, dynamic[4] if dynamic else None)
    )
    x = dilated(scope, x, initial, [scope.subtract(gap, 1) for gap in gaps])
    if all(same(rate, 1) for rate in dilations):
        for form in (_cumulative, _counted, _pooled):
            if result := form(scope, reducer, x, initial, window):
                return result
    return _from_slices(scope, reducer, x, initial, window)


def _numbers(sizes: Sequence[Size]) -> list[int]:
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) < len(sizes):
        raise Unsupported("its window is known only at run time")
    return numbers


def _cumulative(scope: Scope, reducer: str, x: View, initial: View, window: _Window) -> View | None:
    if reducer not in _CUMULATIVE or len(axes := window.moving_axes()) != 1:
        return None
    (axis,), size = axes, sizes_of(scope, x)[axes[0]]
    if not (same(window.sizes[axis], size) and same(window.strides[axis], 1)):
        return None
    for is_reversed, (before, after) in enumerate((window.padding[axis], window.padding[axis][::-1])):
        if same(after, 0) and same(scope.subtract(before, size), -1):
            x = spread(scope, x, axes)
            return x.holding(
                scope.op(_CUMULATIVE[reducer], x.value, x.position(axis), reverse=bool(is_reversed))
            )
    return None


def _counted(scope: Scope, reducer: str, x: View, initial: View, window: _Window) -> View | None:
    """The sums of a constant, by which average pools divide."""
    axes, sizes = window.moving_axes(), sizes_of(scope, x)
    facts = [[sizes[a], window.sizes[a], window.strides[a], *window.padding[a]] for a in axes]
    if reducer != "add" or x.number is None or not axes:
        return None
    if not all(isinstance(each, int) for row in facts for each in row):
        return None
    lengths, spans, strides, lows, highs = map(_numbers, zip(*facts))
    counts = window_counts(lengths, spans, strides, list(zip(lows, highs)))
    for axis, length, span, stride, low, high in zip(axes, lengths, spans, strides, lows, highs):
        sizes[axis] = max((length + low + high - span) // stride + 1, 0)
    return broadcast(scope, View.of(scope.constant(counts * x.number, x.dtype)), axes, sizes)


def _pool_layout(x: View, moving: Sequence[int]) -> list[int | None] | None:
    """A batch, two or three spatial axes and channels, as near to the present layout as can be."""
    present = x.layout
    is_whole = set(present) >= set(range(x.rank))
    if is_whole and len(present) in (4, 5) and present[0] not in moving and present[-1] not in moving:
        return present
    order = [axis for axis in present if axis is not None] if is_whole else list(range(x.rank))
    others = [axis for axis in order if axis not in moving]
    first, last = others[0] if others else None, others[-1] if others[1:] else None
    spatial = [axis for axis in order if axis not in (first, last)]
    return None if len(spatial) > 3 else [first, *[None] * (2 - len(spatial)), *spatial, last]


def _pooled(scope: Scope, reducer: str, x: View, initial: View, window: _Window) -> View | None:
    layout = _pool_layout(x, window.moving_axes())
    if reducer not in ("add", "maximum", "minimum") or not x.dtype.is_floating or layout is None:
        return None
    # A CPU has no 3-D pools of these types.
    if len(layout) == 5 and x.dtype in (DType.FLOAT16, DType.FLOAT64):
        return None
    if reducer == "minimum":
        negated = _pooled(scope, "maximum", apply(scope, "Neg", x), apply(scope, "Neg", initial), window)
        return negated and apply(scope, "Neg", negated)
    sizes, spans, strides = (
        [1 if axis is None else each[axis] for axis in layout]
        for each in (sizes_of(scope, x), window.sizes, window.strides)
    )
    pairs = [(0, 0) if axis is None else window.padding[axis] for axis in layout]
    # MaxPool gives a finite number for a window that is all padding.
    if any(isinstance(n, int) and n >= span for pair, span in zip(pairs, _numbers(spans)) for n in pair):
        return None
    padding = named_padding(sizes, _numbers(spans), _numbers(strides), pairs)
    # A SAME AvgPool divides by fewer at the edges.
    if padding is None or reducer == "add":
        x, padding = padded(scope, x, initial, *zip(*window.padding)), "VALID"
    name = ("AvgPool" if reducer == "add" else "MaxPool") + ("3D" if len(layout) == 5 else "")
    result = View.of(
        scope.op(name, dense(scope, x, layout), ksize=spans, strides=strides, padding=padding), layout
    )
    return apply(scope, "Mul", result, math.prod(_numbers(spans))) if reducer == "add" else result


def _from_slices(scope: Scope, reducer: str, x: View, initial: View, window: _Window) -> View:
    counts, rates = _numbers(window.sizes), _numbers(window.dilations)
    require(math.prod(counts) <= _MAX_SLICES, "no pool computes its window, which is too large to unroll")
    x = padded(scope, x, initial, *zip(*window.padding)) if x.rank else x
    lengths = [
        scope.subtract(size, (n - 1) * rate) for size, n, rate in zip(sizes_of(scope, x), counts, rates)
    ]
    offsets = itertools.product(*(range(0, n * rate, rate) for n, rate in zip(counts, rates)))
    parts = [sliced(scope, x, starts, lengths, window.strides) for starts in offsets]
    return functools.reduce(functools.partial(binary, scope, reducer), parts)
