"""The usual program, one engine with perhaps a few checks of its inputs, called without its schedule."""

import functools
from collections.abc import Sequence
from typing import Any

from passes.execute.schedule import Run, Schedule
from passes.ops import reproducibility
from passes.trt.runtime import DeviceArray
from passes.trt.serving.backend import Backend
from passes.trt.serving.cache import EngineCache
from passes.trt.serving.host_steps import HostStep

_DEVICE_ARRAYS = frozenset({DeviceArray})


class Shortcut:
    """For a schedule that `has_shortcut`; `cache` serves its first instruction."""

    def __init__(self, schedule: Schedule, cache: EngineCache, backend: Backend) -> None:
        engine, *checks = schedule.instructions
        self._cache, self._backend, self._inputs = cache, backend, engine.inputs
        self._outputs = tuple(map(engine.outputs.index, schedule.results))
        self._checks = Schedule(schedule.initial, checks) if checks else None
        self._is_engine_alone = not checks and len(set(self._outputs)) == len(self._outputs)

    def on_device(self, inputs: Sequence[Any], wanted: Sequence[int] | None) -> list[Any] | None:
        """All the results for DeviceArrays; None unless their shapes are specialized."""
        arrays = [inputs[slot] for slot in self._inputs]
        if wanted is not None or not (self._is_engine_alone and _DEVICE_ARRAYS.issuperset(map(type, arrays))):
            return None
        shapes = tuple([array.shape for array in arrays])
        if (engine := self._cache.specialized(shapes)) is None:
            return None
        with self._backend.scope() as scope:
            outputs = engine.enqueue(scope, [*map(scope.accept, arrays)])
            self._cache.count(shapes)
        return [outputs[at] for at in self._outputs]

    def on_host(self, inputs: Sequence[Any], wanted: Sequence[int] | None) -> list[Any] | None:
        """The wanted results for NumPy arrays; None unless these are small, and their shapes specialized."""
        arrays = [inputs[slot] for slot in self._inputs]
        outputs = self._outputs if wanted is None else tuple([self._outputs[at] for at in wanted])
        shapes = tuple([array.shape for array in arrays])
        engine = self._cache.specialized(shapes)
        if engine is None or (trip := engine.round_trip(outputs)) is None:
            return None
        self._cache.count(shapes)
        return trip(arrays, None if self._checks is None else functools.partial(_check, self._checks, inputs))


def has_shortcut(schedule: Schedule, feeds: int) -> bool:
    """Whether the first instruction goes from feeds to all the results, and only host steps run beside it."""
    engine, *others = schedule.instructions
    made = set(engine.outputs)
    return (
        all(slot < feeds for slot in engine.inputs)
        and bool(schedule.results)
        and made.issuperset(schedule.results)
        and all(isinstance(each.step, HostStep) and made.isdisjoint(each.inputs) for each in others)
    )


def _check(checks: Schedule, inputs: Sequence[Any]) -> None:
    with reproducibility.waived():
        checks(Run(), list(inputs))
