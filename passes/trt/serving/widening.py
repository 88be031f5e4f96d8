"""Choosing the range of a new general plan, for shapes that no plan covers."""

from collections.abc import Sequence

from passes.trt.engines.settings import Limits, Profile, ShapeRange
from passes.trt.runtime.arrays import Shape, Shapes

_FIRST_LARGEST = 32


def static_profile(shapes: Shapes) -> Profile:
    return tuple((shape, shape, shape) for shape in shapes)


def is_within_limits(shapes: Shapes, limits: Limits) -> bool:
    return all(limit is None or size <= limit for each in zip(shapes, limits) for size, limit in zip(*each))


def wider_profiles(
    shapes: Shapes,
    present: Profile | None,
    declared: Sequence[Sequence[int | None] | None],
    bounds: Sequence[Shape | None],
    limits: Limits = (),
) -> list[Profile]:
    """Profiles that cover the shapes and the present range, boldest first; the last is for them alone.

    A segment does not say all that it asks of sizes (a convolution has a smallest image), so the caller tries
    each until one builds. `declared` has the shapes of the segment's arguments, `bounds` the largest shape
    of those whose sizes came from data, and `limits` the largest sizes that the model allows.
    """
    exact = static_profile(shapes)
    # A range from 0 would slow every other size.
    if any(0 in shape for shape in shapes) or not is_within_limits(shapes, limits):
        return [exact]
    if present is None or [len(low) for low, _, _ in present] != [*map(len, shapes)]:
        ranges = [
            [
                _first_range(shape, dims, bound or shape, axes)
                for shape, dims, bound in zip(shapes, declared, bounds)
            ]
            for axes in (slice(None), slice(1))
        ]
    else:
        ranges = [
            [
                _wider_range(shape, old, bound or shape, down, up)
                for shape, old, bound in zip(shapes, present, bounds)
            ]
            for down, up in ((True, True), (False, True), (False, False))
        ]
    for profile in ranges:
        for position, ((low, usual, high), largest) in enumerate(zip(profile, limits)):
            if len(largest) == len(high):
                profile[position] = (
                    low,
                    usual,
                    tuple(min(size, limit or size) for size, limit in zip(high, largest)),
                )
    return list(dict.fromkeys([*map(tuple, ranges), exact]))


def _first_range(
    shape: Shape, declared: Sequence[int | None] | None, bound: Shape, axes: slice
) -> ShapeRange:
    """Lets those of the `axes` vary whose size the segment leaves open."""
    low, high = list(shape), list(shape)
    for axis in range(len(shape))[axes]:
        if declared is None or len(declared) != len(shape) or declared[axis] is None:
            low[axis], high[axis] = 1, max(2 * shape[axis] - 1, _FIRST_LARGEST, bound[axis])
    return tuple(low), shape, tuple(high)


def _wider_range(shape: Shape, old: ShapeRange, bound: Shape, down: bool, up: bool) -> ShapeRange:
    """An axis that is too long gets twice the span it needs, which keeps sums of sizes consistent."""
    low, usual, high = map(list, old)
    for axis, size in enumerate(shape):
        if size < low[axis]:
            low[axis] = 1 if down else size
        elif size > high[axis]:
            high[axis] = max(2 * size - low[axis], bound[axis]) if up else size
    return tuple(low), tuple(usual), tuple(high)
