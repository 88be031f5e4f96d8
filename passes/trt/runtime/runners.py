"""An execution context with the memory that it needs: for a range of shapes, or for one as a CUDA graph."""

import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from bindings import cuda
from bindings.execution import LoadedPlan, Port, chance_to_capture
from passes.trt.runtime.arrays import DeviceArray, Shape, Shapes
from passes.trt.runtime.queue import PACKED_BYTES, Array, StreamScope
from passes.trt.runtime.staged import StagedPlan

_ALIGNMENT = 256  # What TensorRT asks of an address.
_CONTEXT_BYTES = 70 << 20  # What TensorRT-RTX 1.4 takes for each on an H200, and keeps for the next.
_FIRST_PATIENCE = 3
_CAPTURE_ATTEMPTS = 3
_BYTE = np.dtype(np.uint8)

Plan = LoadedPlan | StagedPlan


class Runner(ABC):
    """For one thread at a time, under `lock`. `user` is the scope that last enqueued it."""

    def __init__(self, plan: Plan, stream: cuda.Stream, profile: int, specialized: bool) -> None:
        self.context = plan.context(profile, stream, specialized)
        self.lock = threading.Lock()
        self.user: StreamScope | None = None
        self._plan = plan

    @property
    def device_bytes(self) -> int:
        return self.context.scratch_bytes + _CONTEXT_BYTES

    @abstractmethod
    def enqueue(
        self, scope: StreamScope, inputs: Sequence[Array], in_place: bool = True
    ) -> list[DeviceArray]:
        """The results are the caller's own: no later call writes to them.

        `in_place=False` says that the addresses of the inputs will not come again.
        """


class RangeRunner(Runner):
    """Runs any shapes of a profile, on kernels that fit them all."""

    def __init__(self, plan: Plan, stream: cuda.Stream, profile: int) -> None:
        super().__init__(plan, stream, profile, specialized=False)

    def enqueue(
        self, scope: StreamScope, inputs: Sequence[Array], in_place: bool = True
    ) -> list[DeviceArray]:
        context = self.context
        output_shapes = context.set_shapes(tuple([array.shape for array in inputs]))
        placed = [array if _address_of(array) else scope.copy(array) for array in inputs]
        outputs = [scope.empty(shape, port.dtype) for port, shape in zip(self._plan.outputs, output_shapes)]
        if any(map(math.prod, output_shapes)):
            context.set_addresses([_address_of(array) for array in (*placed, *outputs)])
            context.enqueue(scope.stream)
        return outputs


class _Packing:
    """Arrays side by side in one buffer, so that one copy moves them all."""

    def __init__(self, device: cuda.Device, ports: Sequence[Port], shapes: Sequence[Shape]) -> None:
        self.arrays = [(shape, port.dtype) for port, shape in zip(ports, shapes)]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in self.arrays]
        *self.offsets, self.nbytes = itertools.accumulate(
            [max(size + -size % _ALIGNMENT, _ALIGNMENT) for size in sizes], initial=0
        )
        self.spans = [(offset, offset + size) for offset, size in zip(self.offsets, sizes)]
        self.buffer = cuda.Buffer(device, self.nbytes)
        self.addresses = [self.buffer.address + offset for offset in self.offsets]

    def copy(self, scope: StreamScope) -> list[DeviceArray]:
        queue = scope.queue
        is_alone = len(self.arrays) == 1
        block = DeviceArray(queue, *(self.arrays[0] if is_alone else ((self.nbytes,), _BYTE)))
        scope.stream.copy(block.address, self.buffer.address, block.nbytes)
        if is_alone:
            return [block]
        return [
            DeviceArray(queue, shape, dtype, block.address + offset, block)
            for (shape, dtype), offset in zip(self.arrays, self.offsets)
        ]


class GraphRunner(Runner):
    """Runs one set of shapes as a CUDA graph, if `specialized` on kernels compiled for them.

    TensorRT promises nothing of a graph whose context has changed, so each has a context to itself.
    A graph reads fixed addresses. Inputs are copied to those, unless a caller keeps passing
    arrays at the same addresses: then the graph is captured again, to read them where they are.
    """

    def __init__(
        self, plan: Plan, stream: cuda.Stream, profile: int, shapes: Shapes, specialized: bool = True
    ) -> None:
        super().__init__(plan, stream, profile, specialized)
        self.outputs = _Packing(stream.device, plan.outputs, self.context.set_shapes(shapes))
        self.inputs = _Packing(stream.device, plan.inputs, shapes)
        self._own = self.inputs.addresses
        self.graph: cuda.Graph | None = None
        self._failed_captures = 0
        self._bound: list[int] | None = None
        self._offered: list[int] = []
        self._streak = 0
        self._patience = _FIRST_PATIENCE

    @property
    def device_bytes(self) -> int:
        return super().device_bytes + self.inputs.nbytes + self.outputs.nbytes

    def enqueue(
        self, scope: StreamScope, inputs: Sequence[Array], in_place: bool = True
    ) -> list[DeviceArray]:
        given = [array.address if type(array) is DeviceArray else 0 for array in inputs]
        if in_place and self.graph is not None and given == self._bound == self._offered:
            scope.stream.launch(self.graph)  # The GPU idles until this, so the usual case comes first.
            return self.outputs.copy(scope)
        packing, are_on_host = self.inputs, DeviceArray not in map(type, inputs)
        addresses = self._choose_addresses(inputs if in_place and not are_on_host else None)
        if are_on_host and packing.nbytes <= PACKED_BYTES:
            scope.write_packed(packing.buffer.address, packing.nbytes, packing.offsets, inputs)
        else:
            for array, address, own in zip(inputs, addresses, self._own):
                if address == own:
                    scope.write(own, array)
        self.start(scope.stream, addresses)
        return self.outputs.copy(scope)

    def start(self, stream: cuda.Stream, addresses: list[int] | None = None) -> None:
        """Enqueues the engine on the inputs at these addresses, or else on those in `self.inputs`."""
        if addresses is None:
            addresses = self._choose_addresses(None)
        if self.graph is not None and addresses == self._bound:
            stream.launch(self.graph)
        else:
            self._enqueue_and_capture(stream, addresses)

    def _choose_addresses(self, inputs: Sequence[Array] | None) -> list[int]:
        offered = self._own
        if inputs is not None:
            offered = [(array.nbytes and _address_of(array)) or own for array, own in zip(inputs, self._own)]
        self._streak = self._streak + 1 if offered == self._offered else 0
        self._offered = offered
        if offered == self._bound or self._streak >= self._patience:
            return offered
        if self._bound is not None and self._bound != self._own:
            self._patience *= 2  # A capture costs as much as many copies.
        return self._own

    def _enqueue_and_capture(self, stream: cuda.Stream, addresses: list[int]) -> None:
        if addresses != self._bound:
            stream.synchronize()  # The old graph may be running.
            self.graph = self._bound = None
            self.context.set_addresses([*addresses, *self.outputs.addresses])
            self._bound = addresses
        # A context finishes setting itself up in its first launch, which must not be captured.
        self.context.enqueue(stream)
        if self._failed_captures < _CAPTURE_ATTEMPTS:
            stream.synchronize()
            with chance_to_capture() as may_capture:
                if may_capture:
                    self.graph = self.context.capture(stream)
                    self._failed_captures += self.graph is None

    def launch(self, stream: cuda.Stream) -> None:
        """Enqueues the engine again on the last inputs, and nothing else."""
        if self.graph is None:
            self.context.enqueue(stream)
        else:
            stream.launch(self.graph)


def _address_of(array: Array) -> int:
    """Where TensorRT can read it in place; 0 if it has to be copied first."""
    return array.address if isinstance(array, DeviceArray) and array.address % _ALIGNMENT == 0 else 0
