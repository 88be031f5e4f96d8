"""The five masks of a StridedSlice, resolved to what happens to each axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from passes.ir import Node
from passes.ops.registry import require
from passes.ops.sizes import Size, elements_of, shape_of


@dataclass(frozen=True, slots=True)
class SliceAxis:
    """One item of the subscript: `begin:end:stride`, an index if `shrink`, or a new axis."""

    # The axis of the input; None for a new axis.
    axis: int | None
    # Where the op's three vectors describe it; None for an axis that an ellipsis stands for.
    position: int | None = None
    # As given, neither wrapped nor clamped; None if only known at run time.
    begin: Size = 0
    end: Size = 0
    stride: Size = 1
    # Whether a mask says to ignore `begin`, or `end`, and go as far as possible.
    from_start: bool = True
    to_end: bool = True
    shrink: bool = False

    @property
    def is_static(self) -> bool:
        """Whether every number that matters is known."""
        return (
            isinstance(self.stride, int)
            and (self.from_start or isinstance(self.begin, int))
            and (self.to_end or self.shrink or isinstance(self.end, int))
        )

    @property
    def subscript(self) -> slice | int | None:
        """What NumPy would take for it."""
        require(self.is_static, "the bounds of the slice are not constant")
        if self.axis is None:
            return None
        if self.shrink:
            return cast(int, self.begin)
        return slice(None if self.from_start else self.begin, None if self.to_end else self.end, self.stride)

    def length(self, size: Size) -> Size:
        """How many of an axis's `size` elements a range takes."""
        if isinstance(size, int) and self.is_static:
            return len(range(size)[cast(slice, self.subscript)])
        if self.stride == -1 and self.from_start and self.to_end:
            return size
        starts = self.from_start or self.begin == 0
        ends = self.to_end or self.end == size
        return size if self.stride == 1 and starts and ends else None


def slice_axes(node: Node) -> list[SliceAxis]:
    """The subscript of a StridedSlice whose inputs' shapes are inferred: every input axis, and new ones."""
    x, begin, end, strides = node.inputs
    return resolve_masks(node, len(shape_of(x)), elements_of(begin), elements_of(end), elements_of(strides))


def resolve_masks(
    node: Node, rank: int, begin: Sequence[Size], end: Sequence[Size], strides: Sequence[Size]
) -> list[SliceAxis]:
    count = len(begin)
    require(count == len(end) == len(strides) and count < 32, "the bounds of the slice do not match")
    begin_mask, end_mask, ellipsis, new_axis, shrink_axis = (
        node.attr(f"{name}_mask") for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    )
    require(ellipsis in (0, *(1 << position for position in range(count))), "the ellipsis mask is invalid")
    named = sum(not (ellipsis | new_axis) >> position & 1 for position in range(count))
    require(named <= rank, "the slice has more axes than its input")

    items, axis = list[SliceAxis](), 0
    for position, bounds in enumerate(zip(begin, end, strides)):
        bit = 1 << position
        if ellipsis & bit:
            items += map(SliceAxis, range(axis, axis + rank - named))
            axis += rank - named
        elif new_axis & bit:
            items.append(SliceAxis(None, position))
        else:
            shrink, stride = bool(shrink_axis & bit), bounds[2]
            require(not isinstance(stride, int) or (stride > 0 if shrink else stride), "a stride is invalid")
            from_start = bool(begin_mask & bit) and not shrink
            items.append(SliceAxis(axis, position, *bounds, from_start, bool(end_mask & bit), shrink))
            axis += 1
    return [*items, *map(SliceAxis, range(axis, rank))]
