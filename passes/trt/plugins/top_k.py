"""A built-in kernel for the TopKV2 that TensorRT refuses. Detectors sort all their boxes with it."""

import math
from typing import Any

import numpy as np

from passes.ir import Array, DType, Node
from passes.ops.registry import require
from passes.ops.sizes import known_int
from passes.trt.plugins.plugin import BuiltIn, Kernel, Launches, built_in
from passes.trt.plugins.sources import C_TYPES, THREADS, blocks_for, cuda_source
from passes.trt.plugins.symbolic import TensorDesc

# The largest k that an engine takes.
_MAX_TOP_K = 3840
_RUN = 2 * THREADS
_FAN_IN = 8
_MERGING_THREADS = 256


def _accepts(node: Node) -> bool:
    x, k = node.inputs
    count = known_int(k)
    is_sortable = node.attr("sorted") and x.dtype in (DType.FLOAT32, DType.FLOAT16, DType.INT32)
    return bool(is_sortable and (count is None or count > _MAX_TOP_K))


def _checked(x: Any, k: Array) -> int:
    require(x.ndim and not k.ndim and 0 <= k <= x.shape[-1], "k is not a scalar within the last axis")
    return int(k)


def _reference(node: Node, x: Array, k: Array) -> list[Array]:
    """Unlike the op's NumPy kernel, it takes -0.0, which masking a negative score gives."""
    indices = np.argsort(-x.astype(np.float64), kind="stable")[..., : _checked(x, k)]
    return [np.take_along_axis(x, indices, -1), indices]


def _plan(node: Node, x: Any, count: Array) -> Launches:
    k, (*leading, length) = _checked(x, count), x.shape
    values = TensorDesc([*leading, k], x.dtype)
    indices = values.like(node.outputs[1].dtype.numpy)
    source = cuda_source("top_k.cu", T=C_TYPES[x.dtype], INDEX=C_TYPES[indices.dtype], FAN_IN=_FAN_IN)

    rows, runs, width = math.prod(leading), blocks_for(length, _RUN), _RUN
    keys, spare = (TensorDesc([rows, runs, _RUN], np.uint64) for _ in range(2))
    grid, block = [blocks_for(rows * length, _MERGING_THREADS)], [_MERGING_THREADS]
    kernels = [Kernel(source, "sort_runs", [rows * runs], [THREADS], [x, keys, length, runs])]
    while width * _FAN_IN < length:
        kernels.append(Kernel(source, "merge_runs", grid, block, [keys, spare, rows, length, runs, width]))
        keys, spare, width = spare, keys, width * _FAN_IN
    last = [keys, x, values, indices, k, rows, length, runs, width]
    return Launches([values, indices], [*kernels, Kernel(source, "merge_top", grid, block, last)])


built_in["TopKV2"] = BuiltIn("TopKV2", 1, 1, _plan, _reference, _accepts)
