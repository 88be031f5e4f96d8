"""The engines of one node: found in the model, in the cache folder, or built."""

import functools
import threading
import warnings
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bindings import tensorrt
from passes.ir import GraphpassError
from passes.trt.engines.node import EngineNode, Plan
from passes.trt.engines.settings import Profile
from passes.trt.runtime import PlanError
from passes.trt.runtime.arrays import Shape
from passes.trt.runtime.errors import LIBRARY_ERRORS, EngineError
from passes.trt.runtime.profiles import best_profile, describe
from passes.trt.segmentation.digest import segment_digest
from passes.trt.serving import keys
from passes.trt.serving.backend import Backend, Executable, StreamScope
from passes.trt.serving.disk import DiskCache
from passes.trt.serving.statistics import BUILD_FAILED, OUT_OF_RANGE, RUN_FAILED, Fallback, Monitor

Shapes = tuple[Shape, ...]

_MOST_SHAPES_REMEMBERED = 1024
_BUILD_HINT = "convert for them, or load with build_new_shapes=True"


@dataclass(frozen=True)
class Services:
    """What all the nodes of a served model share."""

    backend: Backend
    monitor: Monitor
    disk: DiskCache | None
    max_cached_engines: int
    build_new_shapes: bool
    device: int


@dataclass
class _Entry:
    executable: Executable
    kernels_name: str
    compilations_saved: int = 0


class EngineCache:
    """At most `max_cached_engines` loaded engines, least recently used out. Safe from many threads."""

    def __init__(self, node: EngineNode, services: Services) -> None:
        self._node = node
        self._name = node.node.name
        self._services = services
        self._shipped = {plan.profile: plan for plan in node.plans}
        self._entries: OrderedDict[Profile, _Entry] = OrderedDict()
        self._routes: dict[Shapes, Profile] = {}
        self._failures: dict[Profile, str] = {}
        self._lock = threading.Lock()
        # Held while loading or building, which calls that have their engine do not wait for.
        self._loading = threading.Lock()

    def run(self, scope: StreamScope, inputs: Sequence[Any], bounds: Iterable[Shape | None]) -> list[Any]:
        """Enqueues the right engine, or raises Fallback.

        `bounds` has the largest shape of each input that a plugin made, and None for the others.
        """
        shapes = tuple([array.shape for array in inputs])
        profile = self._routes.get(shapes) or self._route(shapes, bounds)
        try:
            entry = self._loaded(profile) or self._load(profile)
            outputs = entry.executable.enqueue(scope, inputs)
            if entry.executable.compilations != entry.compilations_saved:
                self._save_kernels(entry)
        except (EngineError, *LIBRARY_ERRORS) as error:
            raise Fallback(RUN_FAILED, str(error), self._name) from error
        self._services.monitor.count("engine_calls")
        return outputs

    def _route(self, shapes: Shapes, bounds: Iterable[Shape | None]) -> Profile:
        with self._lock:
            profiles = list(dict.fromkeys([*self._shipped, *self._entries]))
        if (index := best_profile(profiles, shapes)) is not None:
            profile = profiles[index]
        elif self._shipped and not self._services.build_new_shapes:
            ranges = " or ".join(map(describe, self._shipped))
            reason = f"shapes {[*shapes]} are outside the engine's range, {ranges}; {_BUILD_HINT}"
            raise Fallback(OUT_OF_RANGE, reason, self._name)
        else:
            profile = tuple(_range(shape, bound or shape) for shape, bound in zip(shapes, bounds))
        _remember(self._routes, shapes, profile)
        return profile

    def _loaded(self, profile: Profile) -> _Entry | None:
        with self._lock:
            if profile in self._failures:
                raise Fallback(BUILD_FAILED, self._failures[profile], self._name)
            if (entry := self._entries.get(profile)) is not None:
                self._entries.move_to_end(profile)
            return entry

    def _load(self, profile: Profile) -> _Entry:
        with self._loading:
            if (entry := self._loaded(profile)) is not None:
                return entry
            try:
                entry = self._obtain(profile)
            except (GraphpassError, tensorrt.BuildError) as error:
                if type(error) is EngineError:  # Such as a full GPU, which may pass.
                    raise
                reason = f"no engine for shapes {describe(profile)}: {error}"
                with self._lock:
                    _remember(self._failures, profile, reason)
                raise Fallback(BUILD_FAILED, reason, self._name) from error
            with self._lock:
                self._entries[profile] = entry
                evicted = len(self._entries) > self._services.max_cached_engines and self._entries.popitem(
                    False
                )
            if evicted:
                self._services.monitor.count("evictions")
            return entry

    def _obtain(self, profile: Profile) -> _Entry:
        monitor, disk, node = self._services.monitor, self._services.disk, self._node
        defect = None
        if (shipped := self._shipped.get(profile)) is not None:
            try:
                return self._open(_read(shipped), profile)
            except PlanError as error:
                defect = str(error)
        name = ""
        if disk is not None:
            name = keys.plan_name(self._digest, node.settings, profile, self._services.backend.identity)
            if (stored := disk.get(name)) is not None:
                try:
                    entry = self._open(stored, profile)
                    monitor.count("disk_hits")
                    return entry
                except PlanError as error:
                    defect = str(error)
        from passes.trt.engines.build import build_plan  # Most processes never need the converters.

        plan = build_plan(node.function, node.settings, profile)
        monitor.count("builds")
        entry = self._open(plan, profile)
        if disk is not None:
            disk.put(name, plan)
        if defect is not None:
            monitor.count("rebuilds")
            warnings.warn(f"node {self._name!r}: rebuilt its engine: {defect}", RuntimeWarning, stacklevel=2)
        return entry

    @functools.cached_property
    def _digest(self) -> str:
        return segment_digest(self._node.function)

    def _open(self, plan: Any, profile: Profile) -> _Entry:
        backend, disk = self._services.backend, self._services.disk
        name = "" if disk is None else keys.kernels_name(plan, backend.identity)
        kernels = None if disk is None else disk.get(name)
        return _Entry(backend.load(plan, kernels, self._node, profile), name)

    def _save_kernels(self, entry: _Entry) -> None:
        entry.compilations_saved = entry.executable.compilations
        disk = self._services.disk
        if disk is not None and (kernels := entry.executable.compiled_kernels()):
            disk.put(entry.kernels_name, kernels)


def _read(plan: Plan) -> Any:
    if plan.tensorrt != tensorrt.version():
        raise PlanError(f"its plan is for {plan.tensorrt}, and this is {tensorrt.version()}")
    try:
        return plan.read()
    except (GraphpassError, OSError) as error:
        raise PlanError(str(error)) from error


def _range(shape: Shape, largest: Shape) -> tuple[Shape, Shape, Shape]:
    """Exactly this shape, but any size up to the bound on an axis whose size came from the data."""
    return (
        tuple(size if size == bound else min(size, 1) for size, bound in zip(shape, largest)),
        shape,
        largest,
    )


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    if len(table) >= _MOST_SHAPES_REMEMBERED:
        table.clear()
    table[key] = value
