"""What runs engines and plugins: a GPU, or in tests a stand-in for one."""

import contextlib
import hashlib
import math
import weakref
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

import numpy as np

from bindings import MissingExtraError, cuda, tensorrt
from passes.trt.engines.node import EngineNode
from passes.trt.engines.settings import EngineSettings, Profile
from passes.trt.plugins.launch import PluginNode
from passes.trt.runtime import Engine, EngineError, Queue
from passes.trt.runtime.arrays import Shape, Shapes
from passes.trt.runtime.profiles import is_static
from passes.trt.runtime.queue import QueuePool
from passes.trt.runtime.round_trip import RoundTrip
from passes.trt.serving.background import Worker, exiting
from passes.trt.serving.memory import MemoryBudget
from passes.trt.serving.statistics import NO_GPU, NO_TENSORRT, Fallback
from passes.trt.serving.widening import static_profile

# ResNet-50 at batch 1 runs twice as often on four, and 1% more on eight.
_MOST_CONTEXTS = 4
_COLLISIONS_TO_GROW = 3
# Each keeps pinned memory.
_MOST_TRIPS = 8


class StreamScope(Protocol):
    """The part of `passes.trt.runtime.queue.StreamScope` that serving uses."""

    def accept(self, value: Any) -> Any: ...

    def to_device(self, value: Any) -> Any: ...

    def copy(self, array: Any) -> Any: ...

    def to_host(self, arrays: Sequence[Any]) -> list[Any]: ...


class HostScope:
    """A scope for work that never leaves the host."""

    def accept(self, value: Any) -> Any:
        return np.asarray(value)

    to_device = accept

    def copy(self, array: Any) -> Any:
        return np.array(array)

    def to_host(self, arrays: Sequence[Any]) -> list[Any]:
        return list(arrays)


class Executable(Protocol):
    """A loaded plan, for one of its profiles."""

    def enqueue(self, scope: Any, inputs: Sequence[Any]) -> list[Any]:
        """Takes the arguments of the segment's function, and gives its results."""

    def compiled_kernels(self) -> bytes | None: ...


@runtime_checkable
class OnGpu(Executable, Protocol):
    """What an Executable on a GPU adds."""

    weight_bytes: int

    def narrowed(self, shapes: Shapes) -> Executable:
        """The same plan, with a CUDA graph for just these shapes."""

    def round_trip(self, results: tuple[int, ...]) -> RoundTrip | None:
        """With a static profile, a quicker way from NumPy arrays to these results, if they are small."""


class Backend(Protocol):
    @property
    def identity(self) -> str:
        """What compiled kernels are specific to."""

    def scope(self) -> AbstractContextManager[StreamScope]:
        """Scopes may nest. Raises Fallback if nothing can run here."""

    def load(self, plan: Any, kernels: bytes | None, node: EngineNode, profile: Profile) -> Executable:
        """Raises PlanError if the plan is at fault, else EngineError."""

    def run_plugin(
        self, scope: Any, plugin: PluginNode, inputs: Sequence[Any], writable: Collection[int]
    ) -> tuple[list[Any], list[Shape]]:
        """As `PluginNode.enqueue`."""


def host_copies(scope: StreamScope, arrays: Sequence[Any]) -> list[Any]:
    """A call's inputs, for use after the caller has changed them."""
    return [np.array(copy) if copy is array else copy for copy, array in zip(scope.to_host(arrays), arrays)]


def staged_for(backend: Backend, settings: EngineSettings, profile: Profile) -> EngineSettings:
    """The settings for a static plan that only this backend will run."""
    return (
        settings.staged(profile, backend.device.capability) if isinstance(backend, GpuBackend) else settings
    )


class GpuBackend:
    """A call runs all its engines and plugins on one stream, so they pass arrays with no waiting.

    `worker` adds contexts to the engines that calls compete for, while `memory` has room. That takes a
    moment, and so does not queue behind builds.
    """

    def __init__(self, device: int, memory: MemoryBudget | None = None, worker: Worker | None = None) -> None:
        self.memory, self.worker = memory or MemoryBudget(None), worker or Worker("graphpass contexts")
        self._missing = NO_GPU, ""
        self._queues: QueuePool | None = None
        self._engines: weakref.WeakValueDictionary[bytes, Engine] = weakref.WeakValueDictionary()
        try:
            queue = Queue(device)
            tensorrt.library()
            self._queues = QueuePool(queue)
            self.memory.fit(queue.device)
        except EngineError as error:
            self._missing = NO_GPU, str(error)
        except MissingExtraError as error:
            self._missing = NO_TENSORRT, str(error)

    @property
    def queues(self) -> QueuePool:
        if self._queues is None:
            raise Fallback(*self._missing)
        if self._queues.first.device.is_forked:
            raise Fallback(NO_GPU, cuda.FORKED)
        return self._queues

    @property
    def identity(self) -> str:
        device = self.queues.first.device
        return f"{device.name} {device.capability} {device.driver_version}"

    @property
    def device(self) -> cuda.Device:
        return self.queues.first.device

    def scope(self) -> AbstractContextManager[Any]:
        return self.queues.scope()

    def load(self, plan: Any, kernels: bytes | None, node: EngineNode, profile: Profile) -> Executable:
        """Profiles and nodes that share a plan share its weights on the GPU."""
        digest = hashlib.sha256(plan).digest()
        if (engine := self._engines.get(digest)) is None:
            engine = self._engines[digest] = Engine(plan, kernels=kernels, queue=self.queues.first)
            self.memory.track(engine)
        # On zeros, a loop might never end.
        may_run_zeros = len(node.function.model.reachable_functions([node.function.name])) == 1
        return _SegmentEngine(self, engine, profile, may_run_zeros)

    def run_plugin(
        self, scope: Any, plugin: PluginNode, inputs: Sequence[Any], writable: Collection[int]
    ) -> tuple[list[Any], list[Shape]]:
        return plugin.enqueue(scope, [scope.to_device(array) for array in inputs], writable)


class _SegmentEngine:
    """One profile of an engine. Its tensors are named by position (input_0), and it may lack inputs."""

    def __init__(
        self,
        backend: GpuBackend,
        engine: Engine,
        profile: Profile,
        may_run_zeros: bool,
        specialized: bool = True,
    ) -> None:
        self._backend, self._engine = backend, engine
        self.weight_bytes = engine.device_bytes
        self.compiled_kernels = engine.compiled_kernels
        self._inputs = [int(port.name.removeprefix("input_")) for port in engine.inputs]
        names = [port.name for port in engine.outputs]
        self._outputs = [names.index(f"output_{position}") for position in range(len(names))]
        ranges = tuple(profile[position] for position in self._inputs)
        is_range = not is_static(ranges)
        if is_range and len(engine.profiles) == 1:  # TensorRT may have deduced some sizes from the weights.
            (ranges,) = engine.profiles
        usual = tuple(shape for _, shape, _ in ranges)
        index = engine.profiles.index(ranges) if ranges in engine.profiles else engine.profile_for(usual)
        with backend.scope() as scope:
            self._pool = engine.new_pool(scope, index, None if is_range else usual, specialized)
            if may_run_zeros:
                self._launch_on_zeros(scope, ranges)
        backend.memory.track(self._pool)
        self._may_grow = True
        self._trips: dict[tuple[int, ...], RoundTrip] = {}

    def _launch_on_zeros(self, scope: Any, ranges: Profile) -> None:
        """The first launch loads the kernels and captures the graph. It also shows what calls will copy."""
        zeros = [np.zeros(usual, port.dtype) for (_, usual, _), port in zip(ranges, self._engine.inputs)]
        outputs = self._pool.enqueue(scope, zeros)
        growth = max((math.prod(high) / max(math.prod(usual), 1) for _, usual, high in ranges), default=1)
        for buffers, arrays in ((scope.queue.uploads, zeros), (scope.queue.pinned, outputs)):
            buffers.reserve(int(growth * max((x.nbytes for x in arrays), default=0)))

    def enqueue(self, scope: Any, inputs: Sequence[Any]) -> list[Any]:
        pool, arrays = self._pool, [inputs[position] for position in self._inputs]
        self._engine.check_dtypes(arrays)
        outputs = pool.enqueue(scope, arrays)
        if self._is_contended():
            self._may_grow = False
            self._backend.worker.submit(self._grow, host_copies(scope, arrays))
        return [outputs[position] for position in self._outputs]

    def round_trip(self, results: tuple[int, ...]) -> RoundTrip | None:
        if (trip := self._trips.get(results)) is None and len(self._trips) < _MOST_TRIPS:
            outputs = [self._outputs[position] for position in results]
            trip = self._trips[results] = RoundTrip(self._pool, self._backend.scope, self._inputs, outputs)
        # A call through `enqueue` asks for more contexts.
        return trip if trip is not None and trip.is_small and not self._is_contended() else None

    def _is_contended(self) -> bool:
        return self._may_grow and self._pool.collisions >= _COLLISIONS_TO_GROW

    def _grow(self, sample: list[Any]) -> None:
        """Doubles the contexts, which is how many calls can be on the GPU at once."""
        pool, memory = self._pool, self._backend.memory
        with contextlib.suppress(EngineError):  # A full GPU: calls go on sharing the contexts that exist.
            for _ in range(len(pool.runners)):
                if exiting.is_set() or not memory.has_room(pool.runners[0].device_bytes):
                    return
                with self._backend.scope() as scope:
                    pool.grow(scope, sample)
            pool.collisions, self._may_grow = 0, len(pool.runners) < _MOST_CONTEXTS

    def narrowed(self, shapes: Shapes) -> Executable:
        # Compiling kernels for these shapes would hold up every other launch of the plan.
        return _SegmentEngine(
            self._backend, self._engine, static_profile(shapes), may_run_zeros=False, specialized=False
        )
