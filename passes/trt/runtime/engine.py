"""A TensorRT plan, loaded and callable."""

import math
import threading
from collections.abc import Sequence
from typing import Any

from bindings.execution import Context, LoadedPlan
from passes.ir.errors import GraphpassError
from passes.trt.runtime.arrays import DeviceArray, Shape
from passes.trt.runtime.errors import ShapeRangeError
from passes.trt.runtime.profiles import best_profile, describe, is_static
from passes.trt.runtime.queue import Array, Queue, StreamScope
from passes.trt.runtime.replay import ALIGNMENT, Replay

Shapes = tuple[Shape, ...]

_CALLS_BEFORE_REPLAY = 3
_CALLS_TO_DISPLACE = 200
_CALLS_BETWEEN_HALVINGS = 10_000


class Engine:
    """Runs any plan. Safe from many threads, whose calls take turns on one stream.

    Up to `max_graphs` of the most used input shapes each get specialized kernels and a CUDA graph;
    the rest run on general kernels. `kernels` is what `compiled_kernels` gave for the same plan.
    Raises NoGpuError or PlanError.
    """

    def __init__(
        self, plan: Any, *, kernels: bytes | None = None, queue: Queue | None = None, max_graphs: int = 8
    ) -> None:
        self.queue = queue or Queue()
        with self.queue.job():
            self._plan = LoadedPlan(self.queue.device, plan, kernels)
        self.inputs = self._plan.inputs
        self.outputs = self._plan.outputs
        self.profiles = self._plan.profiles
        self._dtypes = [port.dtype for port in self.inputs]
        self._max_graphs = max_graphs
        self._lock = threading.Lock()
        self._replays: dict[Shapes, Replay] = {}
        self._general: dict[int, Context] = {}
        self._calls: dict[Shapes, int] = {}
        self._calls_until_halving = _CALLS_BETWEEN_HALVINGS
        self.compilations = 0
        """Grows whenever `compiled_kernels` may have."""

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
        """Starts the engine within a stream scope of its queue, and does not wait."""
        if [array.dtype for array in inputs] != self._dtypes:
            raise self._wrong_inputs(inputs)
        shapes = tuple([array.shape for array in inputs])
        scope.held.append(self)
        with self._lock:
            replay = self._replays.get(shapes) or self._new_replay_if_earned(shapes)
            if replay is None:
                outputs = self._enqueue_general(scope, inputs, shapes)
            else:
                scope.held.append(replay)
                outputs = replay.enqueue(scope, inputs)
            self._count(shapes)
        return outputs

    def _wrong_inputs(self, inputs: Sequence[Array]) -> GraphpassError:
        wanted = ", ".join(f"{port.name} ({port.dtype})" for port in self.inputs)
        given = ", ".join(str(array.dtype) for array in inputs)
        return GraphpassError(f"the engine takes {wanted or 'nothing'}, but was given {given or 'nothing'}")

    def _profile_for(self, shapes: Shapes) -> int:
        index = best_profile(self.profiles, shapes)
        if index is None:
            ranges = " or ".join(map(describe, self.profiles))
            raise ShapeRangeError(f"shapes {[*shapes]} are outside the engine's range, {ranges}")
        return index

    def _count(self, shapes: Shapes) -> None:
        self._calls[shapes] = self._calls.get(shapes, 0) + 1
        self._calls_until_halving -= 1
        if not self._calls_until_halving:  # Bounds the table, and lets new traffic displace old.
            self._calls = {key: calls // 2 for key, calls in self._calls.items() if calls > 1}
            self._calls_until_halving = _CALLS_BETWEEN_HALVINGS

    def _new_replay_if_earned(self, shapes: Shapes) -> Replay | None:
        """A replay takes long to make, so more shapes than `max_graphs` must not take turns at it."""
        calls = self._calls.get(shapes, 0) + 1
        profile = self._profile_for(shapes)
        if len(self._replays) >= self._max_graphs:
            coldest = min(self._replays, key=lambda key: self._calls.get(key, 0), default=None)
            if coldest is None or calls < 2 * self._calls.get(coldest, 0) + _CALLS_TO_DISPLACE:
                return None
            del self._replays[coldest]
        elif calls < _CALLS_BEFORE_REPLAY and not is_static(self.profiles[profile]):
            return None
        replay = self._replays[shapes] = Replay(self._plan, self.queue, profile, shapes)
        self.compilations += 1
        return replay

    def _enqueue_general(
        self, scope: StreamScope, inputs: Sequence[Array], shapes: Shapes
    ) -> list[DeviceArray]:
        profile = self._profile_for(shapes)
        if profile not in self._general:
            self._general[profile] = self._plan.context(profile, scope.stream, specialized=False)
            self.compilations += 1
        context = self._general[profile]
        output_shapes = context.set_shapes(shapes)
        placed = [
            array
            if isinstance(array, DeviceArray) and array.address and array.address % ALIGNMENT == 0
            else scope.copy(array)
            for array in inputs
        ]
        outputs = [scope.empty(shape, port.dtype) for port, shape in zip(self.outputs, output_shapes)]
        if any(map(math.prod, output_shapes)):
            context.set_addresses([array.address for array in (*placed, *outputs)])
            context.enqueue(scope.stream)
        return outputs

    def compiled_kernels(self) -> bytes | None:
        """What TensorRT-RTX has compiled for this plan so far; None with the full TensorRT."""
        with self._lock, self.queue.job():
            return self._plan.compiled_kernels()

    def bare(self, *inputs: Any) -> "BareReplay":
        """The engine alone on a copy of these inputs, for timing."""
        with self._lock, self.queue.job() as scope:
            arrays = [scope.accept(value) for value in inputs]
            if [array.dtype for array in arrays] != self._dtypes:
                raise self._wrong_inputs(arrays)
            shapes = tuple(array.shape for array in arrays)
            replay = Replay(self._plan, self.queue, self._profile_for(shapes), shapes)
            replay.enqueue(scope, arrays)
        return BareReplay(self.queue, replay)

    def layer_milliseconds(self, *inputs: Any, repeats: int = 20) -> dict[str, float]:
        """The mean time of each fused layer, in order. Measuring adds to each, so they overstate the sum."""
        context = (bare := self.bare(*inputs)).replay.context
        with self._lock, bare.queue.job() as scope:
            return context.layer_milliseconds(scope.stream, repeats)


class BareReplay:
    """A captured graph with no copies around it: the floor under `Engine.__call__`."""

    def __init__(self, queue: Queue, replay: Replay) -> None:
        self.queue = queue
        self.replay = replay

    def __call__(self) -> None:
        """Launches it and waits."""
        with self.queue.device:
            self.replay.launch()
            self.queue.stream.synchronize()

    def milliseconds(self, repeats: int = 100) -> float:
        """The GPU's mean time for one of many launches back to back."""

        def launch_all() -> None:
            for _ in range(repeats):
                self.replay.launch()

        with self.queue.job() as scope:
            return scope.stream.milliseconds(launch_all) / repeats
