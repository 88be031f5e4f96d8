"""From the shapes that a user names for a model's inputs to the profiles of its engines."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from passes.formats.model.interface import inputs_named
from passes.ir import Function, Graph, GraphpassError, Model, Node, Shape, Value
from passes.ir.library import called_function
from passes.ir.shape import fits, format_shape, static
from passes.ir.shape_text import parse_shapes
from passes.ops.inference import infer_node, infer_shapes
from passes.trt.engines.settings import Dims, Profile, ShapeRange

# The smallest, most common and largest batch, where nobody has said.
DEFAULT_BATCH = (1, 8, 32)

# A range for each of some inputs of the model, by tensor name.
Scenario: TypeAlias = dict[str, ShapeRange]


@dataclass(frozen=True)
class Profiles:
    """The profiles of one engine; none means that it is built on first use."""

    profiles: tuple[Profile, ...]
    # Whether they rest on the default batch, not on what the user or the model said.
    is_guess: bool


def read_scenarios(model: Model, shapes: Mapping[str, Sequence[Any]]) -> list[Scenario]:
    """Check the user's shapes. The n-th of every input go together; a lone one goes with all."""
    if shapes:
        infer_shapes(model.graph)
    listed: dict[str, list[ShapeRange]] = {}
    for name, entries in shapes.items():
        if not len(entries) or isinstance(entries[0], int | np.integer | None):
            entries = [entries]
        for value in inputs_named(model, name):
            listed[value.name] = [_checked_range(name, value, entry) for entry in entries]
    count = max(map(len, listed.values()), default=1)
    if any(len(ranges) not in (1, count) for ranges in listed.values()):
        raise GraphpassError(f"give each input one shape, or {count} like the input that has the most")
    return [{name: ranges[index % len(ranges)] for name, ranges in listed.items()} for index in range(count)]


def parse_scenarios(model: Model, texts: Iterable[str]) -> list[Scenario]:
    """From shapes written as for `--shape`."""
    shapes = {
        name: [each if len(each) > 1 else each[0] for each in ranges]
        for name, ranges in parse_shapes(texts).items()
    }
    if "" in shapes and len(model.graph.inputs) == 1:
        shapes[model.graph.inputs[0]] = shapes.pop("")
    return read_scenarios(model, shapes)


def format_scenarios(scenarios: Iterable[Scenario]) -> tuple[str, ...]:
    return tuple(f"{name}={format_range(each)}" for scenario in scenarios for name, each in scenario.items())


def format_range(shape_range: ShapeRange) -> str:
    low, _, high = shape_range
    return ":".join("x".join(map(str, dims)) or "scalar" for dims in ([low] if low == high else shape_range))


def _checked_range(name: str, value: Value, entry: Sequence[Any]) -> ShapeRange:
    try:
        bounds = entry if any(np.ndim(item) for item in entry) else _bounds_of(name, value, list(entry))
        low, usual, high = (tuple(int(size) for size in shape) for shape in bounds)
    except (TypeError, ValueError):
        raise GraphpassError(f"input {name!r}: {entry!r} is neither a shape nor (min, opt, max)") from None
    if not len(low) == len(usual) == len(high) or not all(
        0 <= a <= b <= c for a, b, c in zip(low, usual, high)
    ):
        raise GraphpassError(f"input {name!r}: {entry!r} must have one rank and 0 <= min <= opt <= max")
    declared = value.shape
    if declared is not None and not (fits(low, declared) and fits(high, declared)):
        given = format_shape(high if fits(low, declared) else low)
        raise GraphpassError(
            f"input {name!r} has the shape {format_shape(declared)}, which {given} does not fit"
        )
    return low, usual, high


def _bounds_of(name: str, value: Value, sizes: list[Any]) -> Sequence[Any]:
    """A size that one shape leaves open is the model's own, or for the batch the default range."""
    if value.shape is not None and len(value.shape) == len(sizes):
        sizes = [
            own if size is None and isinstance(own, int) else size for size, own in zip(sizes, value.shape)
        ]
    if None in sizes[1:]:
        raise GraphpassError(f"input {name!r}: only the batch may be left open; give a range for other sizes")
    return [[batch, *sizes[1:]] if sizes[:1] == [None] else sizes for batch in DEFAULT_BATCH]


def _default_range(shape: Shape | None) -> ShapeRange | None:
    """The range of a shape in which at most the batch is unknown."""
    if shape is None or (rest := static(shape[1:])) is None:
        return None
    if (known := static(shape)) is not None:
        return known, known, known
    low, usual, high = ((batch, *rest) for batch in DEFAULT_BATCH)
    return low, usual, high


def engine_profiles(
    model: Model, scenarios: Sequence[Scenario], engines: Sequence[Sequence[Value]]
) -> list[Profiles]:
    """The profiles of each engine, given as its inputs."""
    wanted = {value for inputs in engines for value in inputs if static(value.shape) is None}
    found: list[list[Profile]] = [[] for _ in engines]
    guessed = [False] * len(engines)
    for scenario in scenarios:
        given = {model.graph.value(name): shape_range for name, shape_range in scenario.items()}
        traced = _trace_ranges(model, given, wanted) if given else {}
        defaults = {
            value: shape_range
            for value in map(model.graph.value, model.graph.inputs)
            if (shape_range := _default_range(value.shape)) is not None
        }
        with_defaults = _trace_ranges(model, defaults | given, wanted - traced.keys())
        for index, inputs in enumerate(engines):
            guessed[index] |= any(value in wanted and value not in traced for value in inputs)
            ranges = [traced.get(v) or with_defaults.get(v) or _default_range(v.shape) for v in inputs]
            if None not in ranges:
                found[index].append(tuple(filter(None, ranges)))
    return [Profiles(tuple(dict.fromkeys(each)), guess) for each, guess in zip(found, guessed)]


def _trace_ranges(
    model: Model, given: Mapping[Value, ShapeRange], wanted: Collection[Value]
) -> dict[Value, ShapeRange]:
    """The ranges of those wanted values whose shapes follow from the given ones."""
    if not wanted:
        return {}
    low, usual, high = (_trace(model, {v: each[i] for v, each in given.items()}, wanted) for i in range(3))
    return {
        value: (low[value], usual[value], high[value])
        for value in low
        if value in usual
        and value in high
        and all(a <= b <= c for a, b, c in zip(low[value], usual[value], high[value]))
    }


def _trace(model: Model, given: Mapping[Value, Dims], wanted: Collection[Value]) -> dict[Value, Dims]:
    """Infer shapes as if some were fixed, into the functions that are called, then put everything back."""
    found: dict[Value, Dims] = {}
    entered = {model.graph.name}

    def trace(graph: Graph, fixed: dict[Value, Shape]) -> list[Dims | None]:
        infer_shapes(graph)
        for node in graph.sorted_nodes():
            if node.is_stale:
                infer_node(node)
            callee = called_function(node)
            if callee is not None and callee.name not in entered and (passed := _news_for(callee, node)):
                entered.add(callee.name)
                results = zip(node.outputs, trace(callee, passed))
                fixed.update((value, dims) for value, dims in results if dims is not None)
            for value in node.outputs:
                if value in fixed:
                    value.shape = fixed[value]
                    for user in value.users:
                        user.is_stale = True
                if value in wanted and (dims := static(value.shape)) is not None:
                    found[value] = dims
        shapes = [static(value.shape) for value in graph.results] if isinstance(graph, Function) else []
        for value in fixed:
            value.node.is_stale = True
        graph.inferred_version = -1
        infer_shapes(graph)
        return shapes

    trace(model.graph, dict(given))
    return found


def _news_for(callee: Function, call: Node) -> dict[Value, Shape]:
    """The arguments whose whole shapes the call knows, and the function does not."""
    infer_shapes(callee)
    return {
        argument: dims
        for argument, value in zip(callee.arguments, call.inputs)
        if (dims := static(value.shape)) is not None and dims != argument.shape
    }
