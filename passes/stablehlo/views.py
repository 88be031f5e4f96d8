"""StableHLO tensors as views of TensorFlow values.

StableHLO spells out every broadcast, unit axis and transpose. A view only records them, so they become
nodes where an op needs them, and elementwise ops broadcast implicitly as in a graph that TensorFlow wrote.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from passes.ir import DType, Value
from passes.stablehlo.emitter import Emitter, Size, Unsupported, same

# For each axis of a value, the view's axis that it holds; None for a spare axis of size 1.
Layout: TypeAlias = Sequence[int | None]

# TensorFlow's CPU kernels broadcast at most this many axes.
_MAX_BROADCAST_RANK = 5


@dataclass(frozen=True)
class Held:
    """An axis of a view that is this axis of its value."""

    position: int


@dataclass(frozen=True)
class View:
    """Each axis is held by the value, or is a count of repeats. Other axes of the value have size 1."""

    value: Value
    axes: tuple[Held | Size, ...]

    @classmethod
    def of(cls, value: Value, layout: Layout | None = None, sizes: Sequence[Size] = ()) -> View:
        """`sizes` has an entry for each axis of the view, unless the layout names them all."""
        layout = list(range(value.rank or 0) if layout is None else layout)
        sizes = sizes or [1] * sum(axis is not None for axis in layout)
        return cls(value, tuple(Held(layout.index(a)) if a in layout else n for a, n in enumerate(sizes)))

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def layout(self) -> list[int | None]:
        held = {each.position: axis for axis, each in enumerate(self.axes) if isinstance(each, Held)}
        return [held.get(position) for position in range(self.value.rank or 0)]

    @property
    def varying(self) -> set[int]:
        """The axes along which its elements can differ."""
        return {a for a, size in zip(self.layout, self.value.shape or ()) if a is not None and size != 1}

    @property
    def number(self) -> Any:
        """The one constant that all its elements equal, if there is one."""
        array = self.value.constant
        return array.item() if array is not None and array.size == 1 else None

    def position(self, axis: int) -> int:
        return self.layout.index(axis)

    def holding(self, value: Value) -> View:
        return replace(self, value=value)

    def picked(self, axes: Sequence[int]) -> View:
        """With these axes, in this order. Those left out must not vary."""
        return replace(self, axes=tuple(self.axes[axis] for axis in axes))

    def without(self, axes: Collection[int]) -> View:
        return self.picked([axis for axis in range(self.rank) if axis not in axes])

    def repeating(self, axis: int, size: Size) -> View:
        """With another size for an axis that does not vary."""
        return replace(self, axes=(*self.axes[:axis], size, *self.axes[axis + 1 :]))


def size_of(emit: Emitter, x: View, axis: int) -> Size:
    each = x.axes[axis]
    return emit.size(x.value, each.position) if isinstance(each, Held) else each


def sizes_of(emit: Emitter, x: View) -> list[Size]:
    return [size_of(emit, x, axis) for axis in range(x.rank)]


def scalar(emit: Emitter, x: View) -> Value:
    return emit.reshape(x.value, [])


def elements(emit: Emitter, x: View) -> list[Size]:
    """The entries of an integer vector."""
    if not isinstance(length := size_of(emit, x, 0), int):
        raise Unsupported("the length of a vector of sizes is unknown")
    if not x.varying:
        return [emit.as_size(scalar(emit, x))] * length
    vector = dense(emit, x)
    return [emit.as_size(emit.element(vector, index)) for index in range(length)]


def broadcast(emit: Emitter, x: View, targets: Sequence[int], sizes: Sequence[Size]) -> View:
    """Axis `i` becomes axis `targets[i]`. As in JAX, a size that is not known is never a 1 that repeats."""
    axes: list[Held | Size] = list(sizes)
    for axis, target in enumerate(targets):
        if axis in x.varying or (isinstance(x.axes[axis], Held) and same(sizes[target], 1)):
            axes[target] = x.axes[axis]
    return View(x.value, tuple(axes))


def arranged(emit: Emitter, x: View, layout: Layout) -> Value:
    """The value in that layout, with size 1 along the axes that repeat."""
    varying, value = x.varying, x.value
    present = [axis for axis in x.layout if axis in varying]
    wanted = [axis for axis in layout if axis in varying]
    if present != wanted:
        # With equal ranks, one transpose puts the axes of size 1 in place too.
        slots = layout if len(layout) == value.rank else x.layout
        moved, units = iter(wanted), (at for at, axis in enumerate(x.layout) if axis not in varying)
        order = [x.position(next(moved)) if axis in varying else next(units) for axis in slots]
        value = emit.transpose(value, order)
    sizes = iter([size for size in emit.sizes(value) if not same(size, 1)])
    return emit.reshape(value, [next(sizes) if axis in varying else 1 for axis in layout])


def dense(emit: Emitter, x: View, layout: Layout | None = None) -> Value:
    """The value in that layout, by default the view's own order, with its repeats written out."""
    layout = range(x.rank) if layout is None else layout
    value = arranged(emit, x, layout)
    repeats = [1 if axis is None or axis in x.varying else size_of(emit, x, axis) for axis in layout]
    if all(same(count, 1) for count in repeats):
        return value
    # Grappler swaps Max(Relu(x)) without updating shapes, and then drops a BroadcastTo after it as a no-op.
    if len(layout) > _MAX_BROADCAST_RANK or value.node.op in ("Max", "Min"):
        return emit.op("Tile", value, emit.vector(repeats))
    sizes = emit.vector([1 if axis is None else size_of(emit, x, axis) for axis in layout])
    return emit.op("BroadcastTo", value, sizes) if x.varying else emit.op("Fill", sizes, scalar(emit, x))


def spread(emit: Emitter, x: View, axes: Collection[int]) -> View:
    """The same tensor, with a value that holds those axes."""
    if all(isinstance(x.axes[axis], Held) for axis in axes):
        return x
    layout = [axis for axis in range(x.rank) if axis in axes or isinstance(x.axes[axis], Held)]
    return View.of(dense(emit, x, layout), layout, sizes_of(emit, x))


def combine(emit: Emitter, function: Callable[..., Value], *operands: View) -> View:
    """Apply an elementwise function of values. The operands have one shape, or are scalars."""
    shaped = [x for x in operands if x.rank] or operands
    varying = set[int]().union(*(x.varying for x in shaped))
    if whole := [x for x in shaped if x.varying == varying]:
        lead = max(whole, key=lambda x: x.value.rank or 0)
        layout = lead.layout
    else:
        lead = shaped[0]
        layout = [axis for axis in range(lead.rank) if any(axis in x.layout for x in shaped)]
    value = function(*(_aligned(emit, x, layout) for x in operands))
    # A function that returns one of its operands may have lost leading axes.
    layout = layout[len(layout) - (value.rank or 0) :]
    sizes = [1 if axis in layout else size_of(emit, lead, axis) for axis in range(lead.rank)]
    return View.of(value, layout, sizes)


def _aligned(emit: Emitter, x: View, layout: Layout) -> Value:
    """A value that broadcasts against one of that layout."""
    if x.layout == list(layout):
        return x.value
    if not x.varying:
        return scalar(emit, x)
    if len(layout) > _MAX_BROADCAST_RANK:
        return dense(emit, x, layout)
    return arranged(emit, x, layout[min(map(layout.index, x.varying)) :])


def apply(emit: Emitter, op: str, *operands: View | Size) -> View:
    """One elementwise op. A size stands for a scalar of the type of the last view."""
    dtype = [x for x in operands if isinstance(x, View)][-1].dtype
    views = [x if isinstance(x, View) else View.of(emit.cast(emit.scalar(x), dtype)) for x in operands]
    return combine(emit, lambda *values: emit.op(op, *values), *views)


def cast(emit: Emitter, x: View, dtype: DType) -> View:
    return x.holding(emit.cast(x.value, dtype))
