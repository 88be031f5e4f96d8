"""The shapes to build for under each of TF-TRT's profile strategies."""

from collections.abc import Callable, Sequence

from passes.ir import GraphpassError
from passes.trt.engines.settings import Dims, Profile

# The shape of each input in one call.
Call = tuple[Dims, ...]
# Takes the distinct calls, and whether each input has a batch axis of unknown size.
Strategy = Callable[[Sequence[Call], Sequence[bool]], list[Profile]]


def _optimal(calls: Sequence[Call], batched: Sequence[bool]) -> list[Profile]:
    return [tuple((shape, shape, shape) for shape in call) for call in calls]


def _range(calls: Sequence[Call], batched: Sequence[bool]) -> list[Profile]:
    profile = []
    for shapes in zip(*calls):
        if len(set(map(len, shapes))) > 1:
            raise GraphpassError(f"one range cannot cover shapes of different ranks: {list(shapes)}")
        low, high = (tuple(map(bound, zip(*shapes))) for bound in (min, max))
        profile.append((low, high, high))
    return [tuple(profile)]


def _range_and_optimal(calls: Sequence[Call], batched: Sequence[bool]) -> list[Profile]:
    return list(dict.fromkeys([*_optimal(calls, batched), *_range(calls, batched)]))


def implicit_batch(calls: Sequence[Call], batched: Sequence[bool]) -> list[Profile]:
    """An engine serves every batch up to the largest that it was built for."""
    alike: dict[Call, list[Call]] = {}
    for call in calls:
        single = tuple((1, *shape[1:]) if has and shape else shape for shape, has in zip(call, batched))
        alike.setdefault(single, [single]).append(call)
    return [profile for group in alike.values() for profile in _range(group, batched)]


STRATEGIES: dict[str, Strategy] = {
    "Range": _range,
    "Optimal": _optimal,
    "Range+Optimal": _range_and_optimal,
    "ImplicitBatchModeCompatible": implicit_batch,
}


def find_strategy(name: str) -> Strategy:
    for known, strategy in STRATEGIES.items():
        if known.lower() == name.lower():
            return strategy
    raise GraphpassError(f"the profile strategy must be one of {', '.join(STRATEGIES)}, not {name!r}")
