"""Finding a node's hot shapes, and giving each an engine of its own in the background."""

import dataclasses
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from bindings import tensorrt
from passes.ir import GraphpassError
from passes.trt.runtime.arrays import Shapes
from passes.trt.runtime.profiles import describe, is_static
from passes.trt.serving import background
from passes.trt.serving.backend import OnGpu, StreamScope, host_copies
from passes.trt.serving.plans import Loaded, PlanStore
from passes.trt.serving.self_check import SelfCheck, run_once
from passes.trt.serving.services import Services
from passes.trt.serving.widening import static_profile

HOT_CALLS = 10
"""A build takes seconds of every core, so a shape has to earn it."""

_CALLS_TO_DISPLACE = 200
_CALLS_BETWEEN_HALVINGS = 10_000
_RETRY_SECONDS = 600


class Specializer:
    """Keeps up to `max_cached_engines` specialized engines, for the busiest shapes.

    The best is a static plan, in which fusions that depend on sizes have fired. If that cannot be had, it
    is the general plan with a CUDA graph for those shapes, which needs no more weights.
    """

    def __init__(self, name: str, store: PlanStore, check: SelfCheck, services: Services) -> None:
        self._name = name
        self._store = store
        self._check = check
        self._services = services
        self.engines: dict[Shapes, Loaded] = {}
        """Only the background thread changes it."""
        self._lock = threading.Lock()
        self._pending: set[Shapes] = set()
        self._not_before: dict[Shapes, float] = {}
        self._calls: dict[Shapes, int] = {}
        self._calls_until_halving = _CALLS_BETWEEN_HALVINGS

    def count(self, shapes: Shapes) -> int:
        """Counts a call. It takes no lock for that, so threads may lose a count."""
        calls = self._calls[shapes] = self._calls.get(shapes, 0) + 1
        self._calls_until_halving -= 1
        if self._calls_until_halving <= 0:  # Bounds the table, and lets new traffic displace old.
            self._calls_until_halving = _CALLS_BETWEEN_HALVINGS
            self._calls = {key: count // 2 for key, count in self._calls.copy().items() if count > 1}
        return calls

    def observe(self, shapes: Shapes, engine: Loaded, scope: StreamScope, inputs: Sequence[Any]) -> None:
        """Counts a call that `engine` served, and asks for a better one once its shapes are hot."""
        if self.count(shapes) >= HOT_CALLS and not engine.is_specialized and self._claim(shapes):
            try:
                sample = host_copies(scope, inputs)
            except BaseException:
                self._release(shapes)
                raise
            self._services.specializer.submit(self._specialize, shapes, engine, sample)

    def _claim(self, shapes: Shapes) -> bool:
        with self._lock:
            if shapes in self._pending or shapes in self.engines or any(0 in shape for shape in shapes):
                return False
            if time.monotonic() < self._not_before.get(shapes, 0):
                return False
            is_full = len(self.engines) + len(self._pending) >= self._services.max_cached_engines
            if is_full and (self._pending or self._displaced_by(shapes) is None):
                return False
            self._pending.add(shapes)
            return True

    def _release(self, shapes: Shapes) -> None:
        with self._lock:
            self._pending.discard(shapes)
            now = time.monotonic()
            self._not_before = {key: at for key, at in self._not_before.items() if at > now}
            if shapes not in self.engines:
                self._not_before[shapes] = now + _RETRY_SECONDS

    def _displaced_by(self, shapes: Shapes) -> Shapes | None:
        """Only a far busier shape displaces another, or more shapes than fit would take turns at building."""
        calls = self._calls
        coldest = min([*self.engines], key=lambda key: calls.get(key, 0), default=None)
        if coldest is None or calls.get(shapes, 0) < 2 * calls.get(coldest, 0) + _CALLS_TO_DISPLACE:
            return None
        return coldest

    def _specialize(self, shapes: Shapes, general: Loaded, sample: list[Any]) -> None:
        try:
            is_full = len(self.engines) >= self._services.max_cached_engines
            if is_full or not self._services.memory.has_room(_weight_bytes(general)):
                if (coldest := self._displaced_by(shapes)) is not None:
                    del self.engines[coldest]
                    self._services.monitor.count("evictions")
                elif is_full:
                    return
            engine = self._checked(self._static_engine, shapes, general, sample)
            if general.is_wrong:  # So may those be that narrow it.
                self.engines = {key: each for key, each in self.engines.items() if each.is_restorable}
            elif engine := engine or self._checked(self._narrowed, shapes, general, sample):
                self._store.keep(engine)
                self._publish(shapes, engine)
                self._store.remember(
                    "hot", [each.profile for each in self.engines.values() if each.is_restorable]
                )
        finally:
            self._release(shapes)

    def _checked(
        self,
        make: Callable[[Shapes, Loaded], Loaded | None],
        shapes: Shapes,
        general: Loaded,
        sample: list[Any],
    ) -> Loaded | None:
        """Running the sample also finishes setting the engine up, so that no call has to."""
        backend = self._services.backend
        try:
            if (engine := make(shapes, general)) is None:
                return None
            want, got = (run_once(backend, each.executable, sample) for each in (general, engine))
            with background.sharing_the_gil():
                problem = self._check.disagreement(want, got)
                if problem is not None and self._check.fails_on(general, sample):
                    general.is_wrong = True
                    return None
        except background.Cancelled:
            raise
        except (GraphpassError, tensorrt.BuildError) as error:
            problem = str(error)
        if problem is None:
            return engine if self._services.memory.has_room(0) else None
        described = describe(static_profile(shapes))
        background.warn(f"node {self._name!r}: shapes {described} stay on the general plan: {problem}")
        return None

    def _static_engine(self, shapes: Shapes, general: Loaded) -> Loaded | None:
        if not (self._services.specialize and self._services.memory.has_room(_weight_bytes(general))):
            return None
        settings = self._store.staged(general.settings, profile := static_profile(shapes))
        engine = self._store.find_or_build(profile, settings, is_serving=True, may_share=False)
        engine.is_restorable = general.settings == self._store.settings
        return engine

    def _narrowed(self, shapes: Shapes, general: Loaded) -> Loaded | None:
        if is_static(general.profile):  # It has its kernels and its graph.
            return None
        if not (isinstance(general.executable, OnGpu) and self._services.memory.has_room(0)):
            return None
        executable = general.executable.narrowed(shapes)
        return dataclasses.replace(general, executable=executable, profile=static_profile(shapes))

    def _publish(self, shapes: Shapes, engine: Loaded) -> None:
        self.engines[shapes] = engine
        self._services.monitor.count("specializations")

    def restore(self) -> None:
        """Loads the static plans that an earlier process on this kind of GPU built, checked and used."""
        services = self._services
        for profile in self._store.remembered("hot")[: services.max_cached_engines]:
            if background.exiting.is_set() or not services.memory.has_room(0):
                return
            engine = self._store.find(
                profile, self._store.staged(self._store.settings, profile), may_share=False
            )
            if not isinstance(engine, str) and services.memory.has_room(0):
                engine.is_restorable = True
                self._publish(tuple(shape for shape, _, _ in profile), engine)


def _weight_bytes(engine: Loaded) -> int:
    return engine.executable.weight_bytes if isinstance(engine.executable, OnGpu) else 0
