"""From the ranges of a model's inputs to the profiles of its engines."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from passes.ir import Dim, Model, Shape, Value
from passes.ir.shape import static
from passes.ops import infer_shapes
from passes.trt.engines.default_ranges import input_ranges
from passes.trt.engines.settings import Limits, Profile, ShapeRange
from passes.trt.engines.shape_ranges import Scenario
from passes.trt.engines.tracing import trace

# For a size that depends on data or that a loop changes: the usual one, and the largest if it has no bound.
_USUAL_SIZE, _LARGEST_SIZE = 16, 512
_MOST_ELEMENTS = 2**26


@dataclass(frozen=True)
class Profiles:
    """The profiles of one engine; none means that it is built on first use."""

    profiles: tuple[Profile, ...] = ()
    # Whether they rest on a default range, not on what the user or the model said.
    is_guess: bool = False
    limits: Limits = ()


def engine_profiles(
    model: Model, scenarios: Sequence[Scenario], engines: Sequence[Sequence[Value]]
) -> list[Profiles]:
    """The profiles of each engine, given as its inputs."""
    for graph in model.graphs:
        infer_shapes(graph)
    wanted = {value for inputs in engines for value in inputs if static(value.shape) is None}
    ranges: list[dict[Value, ShapeRange | None]] = []
    guessed: set[Value] = set()
    limits: dict[Dim, int] = {}
    for scenario in scenarios if wanted else ():
        chosen = input_ranges(model, {model.graph.value(name): each for name, each in scenario.items()})
        told = trace(model, chosen.given, wanted).shapes if scenario else {}
        guessed.update(value for value in wanted if static(told.get(value)) is None)
        traces = [trace(model, point, wanted) for point in chosen.points]
        shapes = {value: [each.shapes.get(value, value.shape) for each in traces] for value in wanted}
        largest = _largest_sizes([each[-1] or () for each in shapes.values()], traces[-1].bounds)
        ranges.append({value: _range(each, largest) for value, each in shapes.items()})
        limits |= chosen.limits

    def profiles_of(inputs: Sequence[Value]) -> Profiles:
        listed = [
            [each.get(value) or _range([value.shape] * 3, {}) for value in inputs] for each in ranges or [{}]
        ]
        return Profiles(
            tuple(dict.fromkeys(tuple(filter(None, each)) for each in listed if None not in each)),
            not guessed.isdisjoint(inputs),
            tuple(tuple(map(limits.get, value.shape or ())) for value in inputs) if limits else (),
        )

    return [profiles_of(inputs) for inputs in engines]


def _largest_sizes(shapes: Sequence[Shape], bounds: Mapping[int, int]) -> dict[int, int]:
    """For each symbol that tracing has left: the model's bound, or a default that keeps tensors in memory."""
    symbols = {
        each for shape in shapes for size in shape if not isinstance(size, int) for each in size.unknowns
    }
    largest = {symbol: max(bounds.get(symbol, _LARGEST_SIZE), 1) for symbol in symbols}
    for shape in shapes:
        own = [each for size in shape if not isinstance(size, int) for each in size.unknowns]
        while own and math.prod(_evaluated(size, largest) for size in shape) > _MOST_ELEMENTS:
            if largest[symbol := max(own, key=largest.__getitem__)] <= _USUAL_SIZE:
                break
            largest[symbol] = max(largest[symbol] // 2, _USUAL_SIZE)
    return largest


def _evaluated(size: Dim, symbols: Mapping[int, int]) -> int:
    return (
        size
        if isinstance(size, int)
        else size.factor * math.prod(symbols.get(each, 1) for each in size.unknowns)
    )


def _range(shapes: Sequence[Shape | None], largest: Mapping[int, int]) -> ShapeRange | None:
    """From a value's shapes at the smallest, the usual and the largest inputs."""
    if None in shapes or len({len(shape or ()) for shape in shapes}) > 1:
        return None
    symbols = dict[int, int](), {symbol: min(size, _USUAL_SIZE) for symbol, size in largest.items()}, largest
    low, usual, high = (
        tuple(_evaluated(size, each) for size in shape or ()) for shape, each in zip(shapes, symbols)
    )
    # A size may shrink as the inputs grow, as padding to a fixed length does.
    return tuple(map(min, low, usual, high)), usual, tuple(map(max, low, usual, high))
