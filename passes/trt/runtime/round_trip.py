"""A small call from host arrays to host arrays, on a CUDA graph, with all that can be worked out beforehand.

Threads take turns at Python, so at a small batch its steps limit their rate long before the GPU does.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bindings import cuda
from passes.trt.runtime.pool import RunnerPool
from passes.trt.runtime.queue import PACKED_BYTES, StreamScope
from passes.trt.runtime.runners import GraphRunner
from passes.trt.runtime.staging import SMALL_BYTES, bytes_of, is_pinned


class RoundTrip:
    """Safe from many threads, also beside the pool's other users, which must be GraphRunners.

    `inputs` has the position among a call's arrays of each of the plan's inputs, and `outputs` the plan's
    outputs to fetch. Use it only if it `is_small`.
    """

    def __init__(
        self,
        pool: RunnerPool,
        open_scope: Callable[[], AbstractContextManager[StreamScope]],
        inputs: Sequence[int],
        outputs: Sequence[int],
    ) -> None:
        self._pool, self._open_scope = pool, open_scope
        runner = cast(GraphRunner, pool.runners[0])
        self._inputs = [(position, *span) for position, span in zip(inputs, runner.inputs.spans)]
        spans = [runner.outputs.spans[index] for index in outputs]
        # One transfer brings the outputs with whatever lies between them. They are staged after the inputs.
        self._first = min(start for start, _ in spans)
        self._up, self._down = runner.inputs.nbytes, max(end for _, end in spans) - self._first
        shift = self._up - self._first
        self._outputs = [
            (*runner.outputs.arrays[index], slice(start + shift, end + shift))
            for index, (start, end) in zip(outputs, spans)
        ]
        self.is_small = max(self._up, self._down) <= SMALL_BYTES
        self._spare: list[cuda.PinnedBuffer] = []

    def __call__(self, arrays: Sequence[NDArray[Any]], meanwhile: Callable[[], object] | None) -> list[Any]:
        with self._open_scope() as scope:
            try:
                staging = self._spare.pop()
            except IndexError:
                staging = cuda.PinnedBuffer(scope.queue.device, max(self._up + self._down, 1))
            staged, stream = staging.bytes.data, scope.stream
            is_packed = self._up <= PACKED_BYTES
            uploads = [(0, staging.address, self._up)] if is_packed else []
            for position, start, end in self._inputs:
                source, address = bytes_of(arrays[position]), staging.address + start
                if is_packed:
                    staged[start:end] = source.data
                    continue
                if is_pinned(source):
                    address = source.ctypes.data
                else:  # Unlike a memoryview, NumPy lets other threads run meanwhile.
                    staging.bytes[start:end] = source
                uploads.append((start, address, end - start))
            runner = cast(GraphRunner, self._pool.take(scope))
            try:
                for start, address, nbytes in uploads:
                    stream.copy(runner.inputs.buffer.address + start, address, nbytes)
                runner.start(stream)
                outputs = runner.outputs.buffer.address + self._first
                stream.copy(staging.address + self._up, outputs, self._down)
            finally:
                runner.lock.release()
            if meanwhile is not None:
                meanwhile()
        results = []
        for shape, dtype, span in self._outputs:
            results.append(result := np.empty(shape, dtype))
            bytes_of(result).data[:] = staged[span]
        self._spare.append(staging)
        return results
