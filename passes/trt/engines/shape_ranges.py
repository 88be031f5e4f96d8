"""The shapes that a user names for a model's inputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from passes.formats.model.interface import inputs_named
from passes.ir import GraphpassError, Model, Value
from passes.ir.shape import format_shape
from passes.ir.shape_text import parse_shapes
from passes.ops.inference import infer_shapes

# The smallest, most common and largest batch, where nobody has said.
DEFAULT_BATCH = (1, 8, 32)

# The smallest, the most common and the largest shape. None is a size that is left open.
GivenRange: TypeAlias = tuple[tuple[int | None, ...], ...]
# A range for each of some inputs of the model, by tensor name.
Scenario: TypeAlias = dict[str, GivenRange]


def read_scenarios(model: Model, shapes: Mapping[str, Sequence[Any]]) -> list[Scenario]:
    """Check the user's shapes. The n-th of every input go together; a lone one goes with all."""
    if shapes:
        infer_shapes(model.graph)
    listed: dict[str, list[GivenRange]] = {}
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


def format_range(shape_range: GivenRange) -> str:
    low, _, high = shape_range
    shapes = [low] if low == high else shape_range
    return ":".join(
        "x".join("?" if size is None else str(size) for size in dims) or "scalar" for dims in shapes
    )


def _checked_range(name: str, value: Value, entry: Sequence[Any]) -> GivenRange:
    try:
        bounds = entry if any(np.ndim(item) for item in entry) else _bounds_of(value, list(entry))
        low, usual, high = (tuple(None if size is None else int(size) for size in shape) for shape in bounds)
    except (TypeError, ValueError):
        raise GraphpassError(f"input {name!r}: {entry!r} is neither a shape nor (min, opt, max)") from None
    if not len(low) == len(usual) == len(high) or not all(map(_is_rising, zip(low, usual, high))):
        raise GraphpassError(f"input {name!r}: {entry!r} must have one rank and 0 <= min <= opt <= max")
    for dims in (low, high) if value.shape is not None else ():
        if len(dims) != value.rank or any(
            isinstance(own, int) and size != own for size, own in zip(dims, value.shape or ())
        ):
            declared, given = format_shape(value.shape), format_shape(dims)
            raise GraphpassError(f"input {name!r} has the shape {declared}, which {given} does not fit")
    return low, usual, high


def _is_rising(sizes: tuple[int | None, ...]) -> bool:
    known = [size for size in sizes if size is not None]
    return not known or (len(known) == len(sizes) and known[0] >= 0 and known == sorted(known))


def _bounds_of(value: Value, sizes: list[Any]) -> Sequence[Any]:
    """A size that one shape leaves open is the model's own, or for the batch the default range."""
    if value.shape is not None and len(value.shape) == len(sizes):
        sizes = [
            own if size is None and isinstance(own, int) else size for size, own in zip(sizes, value.shape)
        ]
    return [[batch, *sizes[1:]] if sizes[:1] == [None] else sizes for batch in DEFAULT_BATCH]
