"""The engines of one node, in two tiers.

A general engine serves any shape of its range from the first call. A shape that keeps coming gets a
specialized engine in the background, and moves over to it once that is ready and has been checked.
"""

import contextlib
import copy
import functools
import itertools
import math
import threading
import time
from collections.abc import Iterable, Sequence
from typing import Any

from bindings import tensorrt
from passes.ir import GraphpassError
from passes.trt.engines.node import EngineNode
from passes.trt.engines.settings import Profile
from passes.trt.runtime.arrays import Shape, Shapes
from passes.trt.runtime.errors import LIBRARY_ERRORS, EngineError, PlanError
from passes.trt.runtime.profiles import best_profile, contains, describe, is_static
from passes.trt.serving.backend import OnGpu, StreamScope
from passes.trt.serving.plans import Loaded, PlanStore
from passes.trt.serving.self_check import SelfCheck
from passes.trt.serving.services import Services
from passes.trt.serving.specializer import Specializer
from passes.trt.serving.statistics import BUILD_FAILED, OUT_OF_RANGE, RUN_FAILED, Fallback, FallbackError
from passes.trt.serving.widening import is_within_limits, wider_profiles

_MOST_SHAPES_REMEMBERED = 4096
# After a load fails for a reason that may pass, calls fall back for so many times as long as it took.
_RETRY_FACTOR = 10
_BUILD_HINT = "convert for them, or load with build_new_shapes=True"


class EngineCache:
    """Safe from many threads. A call waits only for an engine that its own shapes need."""

    def __init__(self, node: EngineNode, services: Services) -> None:
        self._node = node
        self._name = node.node.name
        self._services = services
        self._store = PlanStore(node, services)
        self._check = SelfCheck(node, services.backend, services.monitor)
        self._specializer = Specializer(self._name, self._store, self._check, services)
        self._lock = threading.Lock()
        self._general: dict[Profile, Loaded] = {}
        self._routes: dict[Shapes, Loaded] = {}
        self._loading: dict[Profile, threading.Event] = {}
        # Each with the time until which it stands.
        self._failures: dict[Profile, tuple[Fallback | FallbackError, float]] = {}
        self._clock = itertools.count(1)
        self._has_served = False

    def preload(self) -> None:
        """Loads the model's plans now, and in the background what the cache folder says was hot."""
        services, unusable = self._services, (Fallback, FallbackError, EngineError)
        # Whatever fails here fails again in the first call that needs it, which reports it.
        with contextlib.suppress(*unusable), services.backend.scope():
            for profile in list(self._store.shipped)[: services.max_cached_engines]:
                with contextlib.suppress(*unusable):
                    self._load(profile)
            if services.disk is not None and services.specialize:
                services.specializer.submit(self._specializer.restore)

    def run(self, scope: StreamScope, inputs: Sequence[Any], bounds: Iterable[Shape | None]) -> list[Any]:
        """Enqueues the right engine, or raises Fallback.

        `bounds` has the largest shape of each input that a plugin made, and None for the others.
        """
        shapes, specializer = tuple([array.shape for array in inputs]), self._specializer
        try:
            engine = (
                specializer.engines.get(shapes) or self._routes.get(shapes) or self._route(shapes, bounds)
            )
            if engine.is_wrong:
                self._withdraw(engine)
                engine = self._route(shapes, bounds)
            engine.last_used = next(self._clock)
            outputs = engine.executable.enqueue(scope, inputs)
            specializer.observe(shapes, engine, scope, inputs)
        except (EngineError, *LIBRARY_ERRORS) as error:
            raise Fallback(RUN_FAILED, str(error), self._name) from error
        self._has_served = True
        self._services.monitor.count("engine_calls")
        return outputs

    def specialized(self, shapes: Shapes) -> OnGpu | None:
        """What may be called in place of `run`, if these shapes are specialized. Then `count` the call."""
        engine = self._specializer.engines.get(shapes) or self._routes.get(shapes)
        if engine is None or engine.is_wrong or engine.specialized_on_gpu is None:
            return None
        engine.last_used = next(self._clock)
        return engine.specialized_on_gpu

    def count(self, shapes: Shapes) -> None:
        self._specializer.count(shapes)
        self._services.monitor.count("engine_calls")

    def _withdraw(self, engine: Loaded) -> None:
        """Its profile is then loaded again, under the self-check."""
        with self._lock:
            if self._general.get(engine.profile) is engine:
                del self._general[engine.profile]
            self._routes = {}

    def _route(self, shapes: Shapes, bounds: Iterable[Shape | None]) -> Loaded:
        with self._lock:
            if (profile := self._best(self._general, shapes)) is not None:
                engine = self._general[profile]
                _remember(self._routes, shapes, engine)
                return engine
            profile = self._best([*self._loading, *self._store.shipped], shapes)
        failure = None
        for candidate in self._candidates(shapes, [*bounds], profile):
            try:
                return self._load(candidate)
            except Fallback as error:
                # A narrower range may build, or fit in memory, where a wide one does not.
                if error.cause != BUILD_FAILED and (
                    error.cause != RUN_FAILED or candidate in self._store.shipped
                ):
                    raise
                failure = error
        assert failure is not None
        raise failure

    def _candidates(
        self, shapes: Shapes, bounds: list[Shape | None], known: Profile | None
    ) -> Iterable[Profile]:
        """The profiles to try for shapes that no loaded engine covers; `known` comes first."""
        if known is not None:
            yield known
        shipped, untied = self._store.shipped, functools.partial(self._node.settings.untied, shapes=shapes)
        if known is None and (tied := _best(shipped, shapes)) is not None:
            yield untied(tied)
            return
        may_widen = self._node.may_widen and is_within_limits(shapes, self._node.limits)
        if shipped and not (may_widen or self._services.build_new_shapes):
            if known is not None:
                return
            ranges = " or ".join(map(describe, shipped))
            reason = f"shapes {[*shapes]} are outside the engine's range, {ranges}; {_BUILD_HINT}"
            raise Fallback(OUT_OF_RANGE, reason, self._name)
        if (remembered := self._best(self._store.remembered("general"), shapes)) is not None:
            yield remembered
        with self._lock:
            ranges_so_far = [each for each in (*shipped, *self._general) if not is_static(each)]
        declared = [
            None if (attr := value.node.attrs.get("_output_shapes")) is None else attr[0].dims
            for value in self._node.function.arguments
        ]
        present = ranges_so_far[-1] if ranges_so_far else None
        yield from map(untied, wider_profiles(shapes, present, declared, bounds, self._node.limits))

    def _best(self, profiles: Iterable[Profile], shapes: Shapes) -> Profile | None:
        return _best((each for each in profiles if self._node.settings.untied(each, shapes) == each), shapes)

    def _load(self, profile: Profile) -> Loaded:
        """Calls that need the same profile share one load. Raises Fallback."""
        while True:
            with self._lock:
                if profile in self._general:
                    return self._general[profile]
                if profile in self._failures and time.monotonic() < self._failures[profile][1]:
                    raise copy.copy(self._failures[profile][0])
                if (elsewhere := self._loading.get(profile)) is None:
                    self._loading[profile] = threading.Event()
                    break
            elsewhere.wait()
        try:
            return self._publish(self._obtain(profile))
        finally:
            with self._lock:
                self._loading.pop(profile).set()

    def _obtain(self, profile: Profile) -> Loaded:
        find = functools.partial(self._store.find_or_build, profile, is_serving=self._has_served)
        start = time.monotonic()
        try:
            engine = self._check.first_correct(profile, find)
        except (Fallback, GraphpassError, tensorrt.BuildError) as error:
            failure: Fallback | FallbackError
            until = math.inf
            if isinstance(error, Fallback | FallbackError):
                failure = copy.copy(error)
            elif isinstance(error, EngineError) and not isinstance(error, PlanError):  # Such as a full GPU.
                failure = Fallback(RUN_FAILED, str(error), self._name)
                until = (now := time.monotonic()) + _RETRY_FACTOR * (now - start)
            else:
                failure = Fallback(
                    BUILD_FAILED, f"no engine for shapes {describe(profile)}: {error}", self._name
                )
            with self._lock:
                _remember(self._failures, profile, (failure, until))
            raise copy.copy(failure) from error
        if engine.new_plan is not None:
            self._services.monitor.count("builds")
        self._store.keep(engine)
        return engine

    def _publish(self, engine: Loaded) -> Loaded:
        shipped = self._store.shipped
        with self._lock:
            # Whatever goes is freed on return, outside the lock.
            before, general = list(self._general.values()), self._general
            if engine.profile not in shipped:
                for narrower in [each for each in general if _is_superseded(each, engine.profile)]:
                    del general[narrower]
            if is_full := len(general) >= self._services.max_cached_engines:
                del general[min(general, key=lambda each: general[each].last_used)]
            engine.last_used = next(self._clock)
            general[engine.profile] = engine
            self._routes = {}
            built = [each for each in general if each not in shipped]
        if is_full:
            self._services.monitor.count("evictions")
        if engine.profile not in shipped:
            self._store.remember("general", built)
        del before
        return engine


def _best(profiles: Iterable[Profile], shapes: Shapes) -> Profile | None:
    listed = list(profiles)
    index = best_profile(listed, shapes)
    return None if index is None else listed[index]


def _is_superseded(old: Profile, new: Profile) -> bool:
    """Whether `new` covers the range `old`, and is tuned for the same shapes."""
    return not is_static(old) and all(
        was[1] == now[1] and contains([now, now], [was[0], was[2]]) for was, now in zip(old, new)
    )


def _remember(table: dict[Any, Any], key: object, value: object) -> None:
    if len(table) >= _MOST_SHAPES_REMEMBERED:
        table.clear()
    table[key] = value
