"""Loops and conditionals."""

import itertools
from collections.abc import Callable, Iterable

import numpy as np

from passes.testing.network.layers import Array, Layer, NetworkError, Tensor
from passes.testing.network.schedule import Region

Values = dict[Tensor, Array]
Compute = Callable[[Region, Iterable[Tensor], Values], list[Array]]
"""Evaluates tensors within a region from the values at its boundary, which it may empty."""


def run_conditional(region: Region, outer: Values, compute: Compute) -> list[Array]:
    conditions = region.layers("CONDITION")
    if not conditions:
        raise NetworkError(f"conditional {region.name!r} has no condition")
    branch = 0 if _invariant(conditions[0], 0, outer) else 1
    entering = {layer.outputs[0]: _invariant(layer, 0, outer) for layer in region.layers("CONDITIONAL_INPUT")}
    results = [layer.input(branch) for layer in region.layers("CONDITIONAL_OUTPUT")]
    return compute(region, results, outer | entering)


def run_loop(region: Region, outer: Values, compute: Compute) -> list[Array]:
    return _Loop(region, outer, compute).run()


def _invariant(layer: Layer, index: int, outer: Values) -> Array:
    if layer.input(index) not in outer:
        raise layer.error(f"input {index} must be computed outside the loop or conditional")
    return outer[layer.input(index)]


class _Loop:
    def __init__(self, region: Region, outer: Values, compute: Compute) -> None:
        self.region, self.outer, self.compute = region, outer, compute
        self.limits = {layer.native.kind.name: layer for layer in region.layers("TRIP_LIMIT")}
        if not self.limits:
            raise NetworkError(f"loop {region.name!r} has no trip limit")
        self.count = int(_invariant(self.limits["COUNT"], 0, outer)) if "COUNT" in self.limits else None
        self.recurrences = region.layers("RECURRENCE")
        self.state = {layer.outputs[0]: _invariant(layer, 0, outer) for layer in self.recurrences}
        self.scans: dict[Layer, list[Array]] = {
            layer: [] for layer in region.layers("LOOP_OUTPUT") if layer.native.kind.name != "LAST_VALUE"
        }

    def run(self) -> list[Array]:
        for trip in itertools.count() if self.count is None else range(self.count):
            if "WHILE" in self.limits and not self._probe(self.limits["WHILE"].input(0), trip):
                break
            self._advance(trip)
        return [
            self._stacked(layer) if layer in self.scans else self._last_value(layer)
            for layer in self.region.layers("LOOP_OUTPUT")
        ]

    def _probe(self, tensor: Tensor, trip: int) -> Array:
        """A value on a trip that may not be made, and so may lie past the end of an iterator."""
        return self.compute(self.region, [tensor], self._boundary(trip, strict=False))[0]

    def _advance(self, trip: int) -> None:
        wanted = [layer.input(1) for layer in self.recurrences] + [layer.input(0) for layer in self.scans]
        values = self.compute(self.region, wanted, self._boundary(trip, strict=True))
        for layer, value in zip(self.recurrences, values):
            before = self.state[layer.outputs[0]].shape
            if value.shape != before:
                raise layer.error(f"its shape changes from {before} to {value.shape} between trips")
            self.state[layer.outputs[0]] = value
        for collected, value in zip(self.scans.values(), values[len(self.recurrences) :]):
            collected.append(value)

    def _boundary(self, trip: int, strict: bool) -> Values:
        slices = {
            layer.outputs[0]: self._slice(layer, trip, strict) for layer in self.region.layers("ITERATOR")
        }
        return self.outer | self.state | slices

    def _slice(self, layer: Layer, trip: int, strict: bool) -> Array:
        sequence = np.moveaxis(_invariant(layer, 0, self.outer), layer.native.axis, 0)
        index = trip
        if layer.native.reverse:
            if self.count is None:
                raise layer.error("iterating in reverse needs a trip count")
            index = self.count - 1 - trip
        if 0 <= index < len(sequence):
            return sequence[index, ...]
        if strict:
            raise layer.error(f"trip {trip} reads past the end of its {len(sequence)} slices")
        return np.zeros(sequence.shape[1:], sequence.dtype)

    def _last_value(self, layer: Layer) -> Array:
        if layer.input(0) not in self.state:
            raise layer.error("LAST_VALUE must read a recurrence of the same loop")
        return self.state[layer.input(0)]

    def _stacked(self, layer: Layer) -> Array:
        values, length = self.scans[layer], int(_invariant(layer, 1, self.outer))
        if length < len(values):
            raise layer.error(f"its length is {length}, but the loop made {len(values)} trips")
        if len({value.shape for value in values}) > 1:
            raise layer.error("the shape of its input changes between trips")
        if layer.native.kind.name == "REVERSE":
            if 0 < len(values) < length:
                raise layer.error("a REVERSE output longer than the loop is not modelled")
            values = values[::-1]
        sample = values[0] if values else self._probe(layer.input(0), 0)
        stacked = np.full((length, *sample.shape), _garbage(sample), sample.dtype)
        if values:
            stacked[: len(values)] = values
        return np.moveaxis(stacked, 0, layer.native.axis)


def _garbage(like: Array) -> float:
    """What stands for the arbitrary values that TensorRT leaves where no trip wrote."""
    return np.nan if like.dtype.kind == "f" else 1 if like.dtype.kind == "b" else np.iinfo(like.dtype).max
