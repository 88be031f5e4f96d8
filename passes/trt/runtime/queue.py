"""Streams, and the traffic between them and the host."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bindings import cuda
from passes.ir.errors import GraphpassError
from passes.trt.runtime.arrays import DeviceArray, Shape, borrow, device_interface
from passes.trt.runtime.errors import LIBRARY_ERRORS, EngineError, translated
from passes.trt.runtime.staging import SHARED_BYTES, PinnedPool, bytes_of, copy_bytes, is_pinned

Array = NDArray[Any] | DeviceArray

PACKED_BYTES = 1 << 18
"""Neighbouring arrays of up to this size in all cross the bus in one transfer."""


class Queue:
    """A stream with its pinned staging memory. Engines that share one pass arrays with no waiting.

    Raises NoGpuError.
    """

    def __init__(self, device: int = 0) -> None:
        try:
            self.device = cuda.device(device)
            self.stream = cuda.Stream(self.device)
        except LIBRARY_ERRORS as error:
            raise translated(error) from error
        self.pinned = PinnedPool(self.device)
        # The GPU reads slowly what is still in a core's cache. These buffers bypass it.
        self.uploads = PinnedPool(self.device, is_write_combined=True)

    def scope(self) -> "StreamScope":
        return StreamScope(self)

    def to_device(self, array: Any) -> DeviceArray:
        with self.scope() as scope:
            return scope.to_device(array)

    def pinned_array(self, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
        """An uninitialized host array that reaches the GPU with no staging."""
        nbytes = math.prod(shape) * dtype.itemsize
        with self.scope():
            buffer = cuda.PinnedBuffer(self.device, max(nbytes, 1))
        return np.asarray(buffer)[:nbytes].view(dtype).reshape(shape)


class QueuePool:
    """Gives each concurrent caller a stream of its own, so that their copies and kernels overlap."""

    def __init__(self, first: Queue) -> None:
        self.first = first
        self._idle = [first]

    def scope(self) -> "StreamScope":
        try:
            queue = self._idle.pop()
        except IndexError:
            queue = Queue(self.first.device.ordinal)
            queue.pinned, queue.uploads = self.first.pinned, self.first.uploads
        return StreamScope(queue, self._idle)


class StreamScope:
    """One thread's use of a queue, as a `with` block. Leaving it waits until the work is done.

    Until then `held` keeps alive whatever that work uses. Afterwards the queue goes back to `pool`.
    """

    __slots__ = ("_pinned", "_pool", "held", "is_done", "queue", "stream")

    def __init__(self, queue: Queue, pool: list[Queue] | None = None) -> None:
        self.queue = queue
        self.stream = queue.stream
        self.held: list[object] = []
        self.is_done = False
        self._pinned: list[tuple[PinnedPool, cuda.PinnedBuffer]] = []
        self._pool = pool

    def __enter__(self) -> "StreamScope":
        try:
            self.queue.device.__enter__()
        except cuda.CudaError as error:
            raise translated(error) from error
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.stream.synchronize()
            self.is_done = True
            while self._pinned:
                pool, buffer = self._pinned.pop()
                pool.give_back(buffer)
            self.held.clear()
            if self._pool is not None:
                self._pool.append(self.queue)
        except cuda.CudaError as failure:
            error = error or failure
        finally:
            self.queue.device.__exit__()
        if isinstance(error, LIBRARY_ERRORS):
            raise translated(error) from error

    def empty(self, shape: Shape, dtype: DTypeLike) -> DeviceArray:
        return DeviceArray(self.queue, shape, np.dtype(dtype))

    def accept(self, value: Any) -> Array:
        """A caller's value as one of our two kinds of array, where it already is."""
        if type(value) is np.ndarray:
            return value
        if isinstance(value, DeviceArray):
            array, there = value, value.queue.device.ordinal
        elif interface := device_interface(value):
            array = borrow(self.queue, value, interface)
            there = self.queue.device.ordinal_of(array.address)
        else:
            return np.asarray(value)
        if there != (here := self.queue.device.ordinal):
            raise GraphpassError(f"an array on GPU {there} cannot be used on GPU {here}")
        self.held.append(array)
        return array

    def to_device(self, value: Any) -> DeviceArray:
        """The value on the GPU; copied only if it is on the host."""
        array = self.accept(value)
        return array if isinstance(array, DeviceArray) else self.copy(array)

    def copy(self, array: Array) -> DeviceArray:
        copy = DeviceArray(self.queue, array.shape, array.dtype)
        self.write(copy.address, array)
        return copy

    def write(self, address: int, array: Array) -> None:
        """Enqueues a copy. An ordinary host array may change at once, a pinned one after this scope."""
        stream = self.stream
        if isinstance(array, DeviceArray):
            stream.copy(address, array.address, array.nbytes)
            return
        source = bytes_of(array)
        if is_pinned(source):
            self.held.append(source)
            stream.copy(address, source.ctypes.data, source.size)
            return
        staging = self._stage(self.queue.uploads, source.size)
        # The first half of a large array crosses the bus while the second is staged.
        cuts = [0, source.size // 2, source.size] if source.size >= 4 * SHARED_BYTES else [0, source.size]
        for start, end in itertools.pairwise(cuts):
            copy_bytes(staging.bytes[start:end], source[start:end])
            stream.copy(address + start, staging.address + start, end - start)

    def write_packed(self, address: int, nbytes: int, offsets: Sequence[int], arrays: Sequence[Any]) -> None:
        """Enqueues one copy of `nbytes`, which holds each of the small host arrays at its offset."""
        staging = self._stage(self.queue.pinned, nbytes)
        target = staging.bytes.data
        for offset, array in zip(offsets, arrays):
            target[offset : offset + array.nbytes] = array.tobytes()
        self.stream.copy(address, staging.address, nbytes)

    def to_host(self, arrays: Sequence[Array]) -> list[NDArray[Any]]:
        """Copies of those on the GPU, after one wait; the others as they are."""
        results, copies = [], []
        staged: dict[DeviceArray, cuda.PinnedBuffer] = {}
        for array in arrays:
            if isinstance(array, DeviceArray):
                block = array.base
                if type(block) is not DeviceArray or block.nbytes > PACKED_BYTES:
                    block = array
                if block not in staged:
                    staged[block] = self._stage(self.queue.pinned, block.nbytes)
                    self.stream.copy(staged[block].address, block.address, block.nbytes)
                start = array.address - block.address
                array = np.empty(array.shape, array.dtype)
                copies.append((bytes_of(array), staged[block].bytes[start : start + array.nbytes]))
            results.append(array)
        if copies:
            self.stream.synchronize()
        for target, source in copies:
            copy_bytes(target, source)
        return results

    def _stage(self, pool: PinnedPool, nbytes: int) -> cuda.PinnedBuffer:
        buffer = pool.take(nbytes)
        self._pinned.append((pool, buffer))
        return buffer


def why_no_gpu() -> str | None:
    """None if engines can run here."""
    try:
        Queue(0)
    except EngineError as error:
        return str(error)
    return None
