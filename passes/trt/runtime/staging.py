"""Copying between ordinary and pinned host memory. One core is slower than the bus, so several do it."""

import contextlib
import functools
import os
import threading
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bindings import cuda

SHARED_BYTES = 2 << 20
"""From here on, several threads share a copy."""
SMALL_BYTES = 1 << 20
"""Up to here a copy keeps the GIL, which costs less than handing it over."""

_PAGE_BYTES = 4096
_HELPER_THREADS = 7
_RESERVED_BUFFERS, _MOST_RESERVED_BYTES = 4, 32 << 20

Bytes = NDArray[np.uint8]


def bytes_of(array: NDArray[Any]) -> Bytes:
    """A view if the array is C-contiguous, else a copy."""
    return array.ravel().view(np.uint8)


def is_pinned(array: NDArray[Any]) -> bool:
    base: object = array.base
    while type(base) is np.ndarray:
        base = base.base
    return type(base) is cuda.PinnedBuffer


class PinnedPool:
    """Staging buffers, in powers of two so that changing batch sizes reuse a few. Safe from many threads."""

    def __init__(self, device: cuda.Device, is_write_combined: bool = False) -> None:
        self._device, self._is_write_combined = device, is_write_combined
        self._spare: list[list[cuda.PinnedBuffer]] = [[] for _ in range(64)]

    def take(self, nbytes: int) -> cuda.PinnedBuffer:
        bits = _bits_for(nbytes)
        # Pinning megabytes takes milliseconds, so any larger buffer is better than a new one.
        for spare in self._spare[bits : None if nbytes >= SHARED_BYTES // 2 else bits + 1]:
            if spare:
                with contextlib.suppress(IndexError):
                    return spare.pop()
        return cuda.PinnedBuffer(self._device, 1 << bits, self._is_write_combined)

    def give_back(self, buffer: cuda.PinnedBuffer) -> None:
        self._spare[_bits_for(buffer.bytes.size)].append(buffer)

    def reserve(self, nbytes: int) -> None:
        """Makes buffers now, for the first few concurrent calls that copy up to this much."""
        for buffer in [self.take(min(nbytes, _MOST_RESERVED_BYTES)) for _ in range(_RESERVED_BUFFERS)]:
            self.give_back(buffer)


def _bits_for(nbytes: int) -> int:
    return (max(nbytes, _PAGE_BYTES) - 1).bit_length()


def copy_bytes(target: Bytes, source: Bytes) -> None:
    """Fills `target`, which has the size of `source`."""
    size = source.size
    if size <= SMALL_BYTES:
        target.data[:] = source.data
        return
    helpers = _helpers()
    helpers.callers.append(None)
    try:
        # One chunk for each thread. Many callers keep the bus busy by themselves.
        chunks = max(min((helpers.count + 1) // len(helpers.callers), 2 * size // SHARED_BYTES), 1)
        copy = _ChunkedCopy(target, source, chunks)
        for _ in range(chunks - 1):
            helpers.copies.put(copy)
        copy.finish()
    finally:
        helpers.callers.pop()


class _ChunkedCopy:
    """The caller takes chunks too, so it never waits for a helper that is busy with another copy."""

    def __init__(self, target: Bytes, source: Bytes, chunks: int) -> None:
        self._target, self._source = target, source
        step = -(-source.size // chunks)
        self._starts = range(0, source.size, step + -step % _PAGE_BYTES)
        self._unclaimed = iter(self._starts)
        self._outcomes: list[BaseException | None] = []
        self._finished: SimpleQueue[None] = SimpleQueue()

    def finish(self) -> None:
        self.take_chunks()
        self._finished.get()
        for error in filter(None, self._outcomes):
            raise error

    def take_chunks(self) -> None:
        for start in self._unclaimed:
            try:
                chunk = self._source[start : start + self._starts.step]
                self._target[start : start + chunk.size] = chunk
                self._outcomes.append(None)
            except BaseException as error:
                self._outcomes.append(error)
            if len(self._outcomes) == len(self._starts):
                self._finished.put(None)


class _Helpers:
    """Plain threads on one queue: a ThreadPoolExecutor's futures cost as much as a chunk's copy."""

    def __init__(self) -> None:
        self.copies: SimpleQueue[_ChunkedCopy] = SimpleQueue()
        self.callers: list[None] = []
        self.count = min(_HELPER_THREADS, (os.cpu_count() or 1) - 1)
        for _ in range(self.count):
            threading.Thread(target=self._serve, name="graphpass-copy", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self.copies.get().take_chunks()


_helpers = functools.cache(_Helpers)
