"""Choosing the range of a new general plan, for shapes that no plan covers."""

import math
from collections.abc import Sequence

from passes.trt.engines.settings import Limits, Profile, ShapeRange
from passes.trt.runtime.arrays import Shape, Shapes

_FIRST_LARGEST = 32
# In elements of the largest input: how far one step may multiply it, and what is always affordable.
_MOST_GROWTH, _SMALL_VOLUME = 8, 1 << 23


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
    """Profiles that cover the shapes, and where affordable the present range, boldest first.

    A segment does not say all that it asks of sizes (a convolution has a smallest image), so the caller tries
    each until one builds. `declared` has the shapes of the segment's arguments, `bounds` the largest shape
    of those whose sizes came from data, and `limits` the largest sizes that the model allows.
    """
    exact = static_profile(shapes)
    # A range from 0 would slow every other size.
    if any(0 in shape for shape in shapes) or not is_within_limits(shapes, limits):
        return [exact]
    largest = [bound or shape for shape, bound in zip(shapes, bounds)]
    ranges: list[list[ShapeRange]] = []
    if present is not None and [len(low) for low, _, _ in present] == [*map(len, shapes)]:
        ranges = [
            [_wider_range(*each, down, up) for each in zip(shapes, present, largest)]
            for down, up in ((True, True), (False, True), (False, False))
        ]
        # A large image must not inherit the batch of small ones: a plan reserves memory for its top.
        if _volume(ranges[0]) > _MOST_GROWTH * max(_volume(present), _volume(exact)):
            ranges = []
    if not ranges:
        ranges = [
            [_first_range(*each, axes, least) for each in zip(shapes, declared, largest)]
            for axes in (slice(None), slice(1))
            for least in (_FIRST_LARGEST, 1)
        ]
        ranges = [
            each for each in ranges if _volume(each) <= max(_MOST_GROWTH * _volume(exact), _SMALL_VOLUME)
        ]
    for profile in ranges:
        for position, ((low, usual, high), allowed) in enumerate(zip(profile, limits)):
            if len(allowed) == len(high):
                profile[position] = (
                    low,
                    usual,
                    tuple(min(size, limit or size) for size, limit in zip(high, allowed)),
                )
    return list(dict.fromkeys([*map(tuple, ranges), exact]))


def _volume(profile: Sequence[ShapeRange]) -> int:
    return max((math.prod(high) for _, _, high in profile), default=0)


def _first_range(
    shape: Shape, declared: Sequence[int | None] | None, bound: Shape, axes: slice, least: int
) -> ShapeRange:
    """Lets those of the `axes` vary whose size the segment leaves open."""
    low, high = list(shape), list(shape)
    for axis in range(len(shape))[axes]:
        if declared is None or len(declared) != len(shape) or declared[axis] is None:
            low[axis], high[axis] = 1, max(2 * shape[axis] - 1, least, bound[axis])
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
