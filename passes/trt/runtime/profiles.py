"""Which shapes an engine accepts."""

import math
from collections.abc import Sequence

Profile = Sequence[Sequence[Sequence[int]]]
"""For each input: its smallest, its most common and its largest shape."""


def contains(profile: Profile, shapes: Sequence[Sequence[int]]) -> bool:
    return all(
        len(shape) == len(low) and all(a <= size <= b for a, size, b in zip(low, shape, high))
        for (low, _, high), shape in zip(profile, shapes)
    )


def is_static(profile: Profile) -> bool:
    return all(low == high for low, _, high in profile)


def best_profile(profiles: Sequence[Profile], shapes: Sequence[Sequence[int]]) -> int | None:
    """Of those that contain the shapes: a static one, else the one tuned for the nearest sizes."""

    def distance(index: int) -> tuple[bool, int]:
        gaps = (
            abs(math.prod(tuned) - math.prod(shape)) for (_, tuned, _), shape in zip(profiles[index], shapes)
        )
        return not is_static(profiles[index]), sum(gaps)

    fitting = [index for index, profile in enumerate(profiles) if contains(profile, shapes)]
    return fitting[0] if len(fitting) == 1 else min(fitting, key=distance, default=None)


def describe(profile: Profile) -> str:
    """For example "[1..8x128, 4]"."""
    inputs = (
        "x".join(str(a) if a == b else f"{a}..{b}" for a, b in zip(low, high)) or "scalar"
        for low, _, high in profile
    )
    return f"[{', '.join(inputs)}]"
