"""What runs engines and plugins: a GPU, or in tests a stand-in for one."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from bindings import MissingExtraError, tensorrt
from passes.trt.engines.node import EngineNode
from passes.trt.engines.settings import Profile
from passes.trt.plugins.launch import PluginNode
from passes.trt.runtime import Engine, NoGpuError, Queue
from passes.trt.runtime.arrays import Shape
from passes.trt.serving.statistics import NO_GPU, NO_TENSORRT, Fallback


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
    """The part of `passes.trt.runtime.Engine` that serving uses."""

    @property
    def compilations(self) -> int: ...

    def enqueue(self, scope: Any, inputs: Sequence[Any]) -> list[Any]:
        """Takes the arguments of the segment's function, and gives its results."""

    def compiled_kernels(self) -> bytes | None: ...


class Backend(Protocol):
    @property
    def identity(self) -> str:
        """What compiled kernels are specific to."""

    def job(self) -> AbstractContextManager[StreamScope]:
        """Raises Fallback if nothing can run here."""

    def load(self, plan: Any, kernels: bytes | None, node: EngineNode, profile: Profile) -> Executable:
        """Raises PlanError if the plan is at fault, else EngineError."""

    def run_plugin(
        self, scope: Any, plugin: PluginNode, inputs: Sequence[Any], writable: Collection[int]
    ) -> tuple[list[Any], list[Shape]]:
        """As `PluginNode.enqueue`."""


class GpuBackend:
    """All of a model's engines and plugins share one stream, so they pass arrays with no waiting."""

    def __init__(self, device: int) -> None:
        self._missing = NO_GPU, ""
        self._queue: Queue | None = None
        try:
            queue = Queue(device)
            tensorrt.library()
            self._queue = queue
        except NoGpuError as error:
            self._missing = NO_GPU, str(error)
        except MissingExtraError as error:
            self._missing = NO_TENSORRT, str(error)

    @property
    def queue(self) -> Queue:
        if self._queue is None:
            raise Fallback(*self._missing)
        return self._queue

    @property
    def identity(self) -> str:
        device = self.queue.device
        return f"{device.name} {device.capability} {device.driver_version}"

    def job(self) -> AbstractContextManager[StreamScope]:
        return self.queue.job()

    def load(self, plan: Any, kernels: bytes | None, node: EngineNode, profile: Profile) -> Executable:
        return _SegmentEngine(Engine(plan, kernels=kernels, queue=self.queue))

    def run_plugin(
        self, scope: Any, plugin: PluginNode, inputs: Sequence[Any], writable: Collection[int]
    ) -> tuple[list[Any], list[Shape]]:
        return plugin.enqueue(scope, [scope.to_device(array) for array in inputs], writable)


class _SegmentEngine:
    """An engine whose tensors are named by position: input_0, output_0. It may lack some inputs."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.compiled_kernels = engine.compiled_kernels
        self._inputs = [int(port.name.removeprefix("input_")) for port in engine.inputs]
        names = [port.name for port in engine.outputs]
        self._outputs = [names.index(f"output_{position}") for position in range(len(names))]

    @property
    def compilations(self) -> int:
        return self._engine.compilations

    def enqueue(self, scope: Any, inputs: Sequence[Any]) -> list[Any]:
        outputs = self._engine.enqueue(scope, [inputs[position] for position in self._inputs])
        return [outputs[position] for position in self._outputs]
