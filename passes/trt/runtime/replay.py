"""Running an engine at one set of input shapes, as a CUDA graph."""

import math
from collections.abc import Sequence

from bindings import cuda
from bindings.execution import LoadedPlan
from passes.trt.runtime.arrays import DeviceArray, Shape
from passes.trt.runtime.queue import Array, Queue, StreamScope

ALIGNMENT = 256
"""What TensorRT asks of the address of an input."""

_FIRST_PATIENCE = 3
_CAPTURE_ATTEMPTS = 3


class Replay:
    """A context, buffers, and the graph captured over them. For one thread at a time.

    TensorRT promises nothing of a graph whose context has changed, so each has a context to itself.
    A graph reads fixed addresses. Inputs are copied to those, unless a caller keeps passing
    arrays at the same addresses: then the graph is captured again, to read them where they are.
    """

    def __init__(self, plan: LoadedPlan, queue: Queue, profile: int, shapes: tuple[Shape, ...]) -> None:
        self._queue = queue
        self.context = plan.context(profile, queue.stream, specialized=True)
        output_shapes = self.context.set_shapes(shapes)
        self._buffers = [
            cuda.Buffer(queue.device, math.prod(shape) * port.dtype.itemsize)
            for port, shape in zip((*plan.inputs, *plan.outputs), (*shapes, *output_shapes))
        ]
        self._own = [buffer.address for buffer in self._buffers[: len(shapes)]]
        self._outputs = [
            DeviceArray(queue, shape, port.dtype, buffer.address, buffer)
            for port, shape, buffer in zip(plan.outputs, output_shapes, self._buffers[len(shapes) :])
        ]
        self.graph: cuda.Graph | None = None
        self._failed_captures = 0
        self._bound: list[int] | None = None
        self._offered: list[int] = []
        self._streak = 0
        self._patience = _FIRST_PATIENCE

    def enqueue(self, scope: StreamScope, inputs: Sequence[Array]) -> list[DeviceArray]:
        """The results are the caller's own: no later call writes to them."""
        addresses = self._choose_addresses(inputs)
        for array, address, own in zip(inputs, addresses, self._own):
            if address == own:
                scope.write(own, array)
        if self.graph is not None and addresses == self._bound:
            scope.stream.launch(self.graph)
        else:
            self._enqueue_and_capture(addresses)
        return [scope.copy(output) for output in self._outputs]

    def _choose_addresses(self, inputs: Sequence[Array]) -> list[int]:
        offered = [
            array.address
            if isinstance(array, DeviceArray) and array.nbytes and array.address % ALIGNMENT == 0
            else own
            for array, own in zip(inputs, self._own)
        ]
        self._streak = self._streak + 1 if offered == self._offered else 0
        self._offered = offered
        if offered == self._bound or self._streak >= self._patience:
            return offered
        if self._bound is not None and self._bound != self._own:
            self._patience *= 2  # A capture costs as much as many copies.
        return self._own

    def _enqueue_and_capture(self, addresses: list[int]) -> None:
        stream = self._queue.stream
        if addresses != self._bound:
            stream.synchronize()  # The old graph may be running.
            self.graph = self._bound = None
            self.context.set_addresses([*addresses, *(output.address for output in self._outputs)])
            self._bound = addresses
        # A context finishes setting itself up in its first launch, which must not be captured.
        self.context.enqueue(stream)
        if self._failed_captures < _CAPTURE_ATTEMPTS:
            stream.synchronize()
            self.graph = self.context.capture(stream)
            self._failed_captures += self.graph is None

    def launch(self) -> None:
        """Enqueues the engine again on the last inputs, and nothing else."""
        if self.graph is None:
            self.context.enqueue(self._queue.stream)
        else:
            self._queue.stream.launch(self.graph)
