"""A stream, and the traffic between it and the host."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bindings import cuda
from passes.ir.errors import GraphpassError
from passes.trt.runtime.arrays import DeviceArray, Shape, borrow
from passes.trt.runtime.errors import LIBRARY_ERRORS, NoGpuError, translated

Array = NDArray[Any] | DeviceArray

_CHUNK_BYTES = 2 << 20
_SMALLEST_PINNED_BITS = 12
_COPYING_THREADS = 4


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
        self.spare_pinned: defaultdict[int, list[cuda.PinnedBuffer]] = defaultdict(list)

    def job(self) -> "StreamScope":
        return StreamScope(self)

    def to_device(self, array: Any) -> DeviceArray:
        with self.job() as scope:
            return scope.to_device(array)


class StreamScope:
    """One thread's use of a queue, as a `with` block. Leaving it waits until the work is done.

    Until then `held` keeps alive whatever that work uses.
    """

    __slots__ = ("_pinned", "held", "queue", "stream")

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.stream = queue.stream
        self.held: list[object] = []
        self._pinned: list[cuda.PinnedBuffer] = []

    def __enter__(self) -> "StreamScope":
        self.queue.device.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.stream.synchronize()
            for buffer in self._pinned:
                self.queue.spare_pinned[buffer.bytes.size].append(buffer)
            self.held.clear()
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
            array = value
            if array.queue.device is not self.queue.device:
                here, there = self.queue.device.ordinal, array.queue.device.ordinal
                raise GraphpassError(f"an array on GPU {there} cannot be used on GPU {here}")
        elif interface := getattr(value, "__cuda_array_interface__", None):
            array = borrow(self.queue, value, interface)
        else:
            return np.asarray(value)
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
        """Enqueues a copy. A host array may be changed as soon as this returns."""
        if isinstance(array, DeviceArray):
            self.stream.copy(address, array.address, array.nbytes)
            return
        staging = self._stage(array.nbytes)
        for start, size in _copy_in_chunks(staging.bytes, _bytes_of(np.ascontiguousarray(array))):
            self.stream.copy(address + start, staging.address + start, size)

    def to_host(self, arrays: Sequence[Array]) -> list[NDArray[Any]]:
        """Copies of those on the GPU, after one wait; the others as they are."""
        results, copies = [], []
        for array in arrays:
            if isinstance(array, DeviceArray):
                staging = self._stage(array.nbytes)
                self.stream.copy(staging.address, array.address, array.nbytes)
                array = np.empty(array.shape, array.dtype)
                copies.append((_bytes_of(array), staging.bytes[: array.nbytes]))
            results.append(array)
        if copies:
            self.stream.synchronize()
        for target, source in copies:
            list(_copy_in_chunks(target, source))
        return results

    def _stage(self, nbytes: int) -> cuda.PinnedBuffer:
        # Sizes are powers of two, so that changing batch sizes reuse a few buffers.
        size = 1 << max((nbytes - 1).bit_length(), _SMALLEST_PINNED_BITS)
        try:
            buffer = self.queue.spare_pinned[size].pop()
        except IndexError:
            buffer = cuda.PinnedBuffer(self.queue.device, size)
        self._pinned.append(buffer)
        return buffer


def why_no_gpu() -> str | None:
    """None if engines can run here."""
    try:
        Queue(0)
    except NoGpuError as error:
        return str(error)
    return None


def _bytes_of(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(_COPYING_THREADS, os.cpu_count() or 1), "graphpass-copy")


def _copy_in_chunks(target: NDArray[np.uint8], source: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """Yields the start and size of each chunk once it is in place, in order.

    One core copies more slowly than the bus, so several do, and each chunk's transfer overlaps the
    copying of the next.
    """

    def copy(start: int) -> tuple[int, int]:
        chunk = source[start : start + _CHUNK_BYTES]
        target[start : start + chunk.size] = chunk
        return start, chunk.size

    starts = range(0, source.size, _CHUNK_BYTES)
    if len(starts) > 1:
        try:
            return _copiers().map(copy, starts)
        except RuntimeError:  # The main thread has ended, and the pool takes no more work.
            return map(copy, starts)
    return map(copy, starts)
