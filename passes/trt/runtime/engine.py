"""A TensorRT plan, loaded and callable."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

from bindings.execution import LoadedPlan
from passes.ir.errors import GraphpassError
from passes.trt.engines.staged_format import is_staged
from passes.trt.runtime.arrays import DeviceArray, Shapes
from passes.trt.runtime.errors import ShapeRangeError
from passes.trt.runtime.pool import RunnerPool
from passes.trt.runtime.profiles import best_profile, describe, is_static
from passes.trt.runtime.queue import Array, Queue, StreamScope
from passes.trt.runtime.runners import GraphRunner, RangeRunner
from passes.trt.runtime.staged import StagedPlan


class Engine:
    """Runs any plan: a static profile as a CUDA graph, a range on general kernels. Safe from many threads.

    `kernels` is what `compiled_kernels` gave for the same plan. Raises NoGpuError or PlanError.
    """

    def __init__(self, plan: Any, *, kernels: bytes | None = None, queue: Queue | None = None) -> None:
        self.queue = queue or Queue()
        with self.queue.scope():
            self._plan = (StagedPlan if is_staged(plan) else LoadedPlan)(self.queue.device, plan, kernels)
        self.device_bytes = self._plan.weight_bytes
        self.inputs = self._plan.inputs
        self.outputs = self._plan.outputs
        self.profiles = self._plan.profiles
        self._dtypes = [port.dtype for port in self.inputs]
        self._lock = threading.Lock()
        # A static profile's is found by its shapes, and a range's by its number.
        self._pools: dict[Shapes | int, RunnerPool] = {}

    def __call__(self, *inputs: Any, on_device: bool | None = None) -> list[Any]:
        """The outputs, finished, for NumPy or device arrays in the order of `self.inputs`.

        They are DeviceArrays if any input is on the GPU, else NumPy arrays; `on_device` overrides that.
        """
        with StreamScope(self.queue) as scope:
            arrays = [scope.accept(value) for value in inputs]
            outputs = self.enqueue(scope, arrays)
            if on_device is None:
                on_device = DeviceArray in map(type, arrays)
            return outputs if on_device else scope.to_host(outputs)

    def enqueue(self, scope: StreamScope, inputs: Sequence[Array]) -> list[DeviceArray]:
        """Starts the engine on the scope's stream, and does not wait."""
        self.check_dtypes(inputs)
        shapes = tuple([array.shape for array in inputs])
        return (self._pools.get(shapes) or self._pool_for(scope, shapes)).enqueue(scope, inputs)

    def _pool_for(self, scope: StreamScope, shapes: Shapes) -> RunnerPool:
        profile = self.profile_for(shapes)
        fixed = shapes if is_static(self.profiles[profile]) else None
        key = profile if fixed is None else fixed
        with self._lock:
            if key not in self._pools:
                self._pools[key] = self.new_pool(scope, profile, fixed)
            return self._pools[key]

    def new_pool(
        self, scope: StreamScope, profile: int, shapes: Shapes | None, specialized: bool = True
    ) -> RunnerPool:
        """Runners for these shapes of a profile, or with None for all of it. Compiles kernels."""
        if shapes is None:
            return RunnerPool(functools.partial(RangeRunner, self._plan, profile=profile), scope.stream)
        return RunnerPool(
            functools.partial(
                GraphRunner, self._plan, profile=profile, shapes=shapes, specialized=specialized
            ),
            scope.stream,
        )

    def check_dtypes(self, inputs: Sequence[Array]) -> None:
        if [array.dtype for array in inputs] != self._dtypes:
            wanted = ", ".join(f"{port.name} ({port.dtype})" for port in self.inputs)
            given = ", ".join(str(array.dtype) for array in inputs)
            raise GraphpassError(
                f"the engine takes {wanted or 'nothing'}, but was given {given or 'nothing'}"
            )

    def profile_for(self, shapes: Shapes) -> int:
        index = best_profile(self.profiles, shapes)
        if index is None:
            ranges = " or ".join(map(describe, self.profiles))
            raise ShapeRangeError(f"shapes {[*shapes]} are outside the engine's range, {ranges}")
        return index

    def compiled_kernels(self) -> bytes | None:
        """What TensorRT-RTX has compiled for this plan so far; None with the full TensorRT."""
        with self.queue.device:
            return self._plan.compiled_kernels()

    def bare(self, *inputs: Any) -> "BareReplay":
        """The engine alone on a copy of these inputs, for timing."""
        with self.queue.scope() as scope:
            arrays = [scope.accept(value) for value in inputs]
            self.check_dtypes(arrays)
            shapes = tuple(array.shape for array in arrays)
            runner = GraphRunner(self._plan, scope.stream, self.profile_for(shapes), shapes)
            runner.enqueue(scope, arrays)
        return BareReplay(self.queue, runner)

    def layer_milliseconds(self, *inputs: Any, repeats: int = 20) -> dict[str, float]:
        """The mean time of each fused layer, in order. Measuring adds to each, so they overstate the sum."""
        bare = self.bare(*inputs)
        with self.queue.scope() as scope:
            return bare.replay.context.layer_milliseconds(scope.stream, repeats)


class BareReplay:
    """A captured graph with no copies around it: the floor under `Engine.__call__`."""

    def __init__(self, queue: Queue, replay: GraphRunner) -> None:
        self.queue = queue
        self.replay = replay

    def __call__(self) -> None:
        """Launches it and waits."""
        with self.queue.device:
            self.replay.launch(self.queue.stream)
            self.queue.stream.synchronize()

    def milliseconds(self, repeats: int = 100) -> float:
        """The GPU's mean time for one of many launches back to back."""

        def launch_all() -> None:
            for _ in range(repeats):
                self.replay.launch(self.queue.stream)

        with self.queue.scope() as scope:
            return scope.stream.milliseconds(launch_all) / repeats
