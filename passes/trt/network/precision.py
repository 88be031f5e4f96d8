"""Which type each node computes in, where TensorFlow has float32."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from passes.ir import Array, Node
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Arithmetic
from passes.trt.settings import EngineSettings

FLOAT32 = np.dtype(np.float32)
_FLOAT16 = np.dtype(np.float16)
_LOW: dict[str, np.dtype[Any]] = {
    "fp32": FLOAT32,
    "fp16": _FLOAT16,
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "int8": _FLOAT16,
}


def choose_types(
    settings: EngineSettings, node: Node, arithmetic: Arithmetic, floats: Sequence[Operand]
) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The type to compute in and the type of the result, given the operands that stand for float32."""
    low = _LOW[settings.precision]
    if low == FLOAT32 or arithmetic is Arithmetic.WIDE or node.name in settings.fp32_nodes:
        return FLOAT32, FLOAT32
    if low == _FLOAT16 and not all(_fits_float16(x.array) for x in floats if x.array is not None):
        return FLOAT32, FLOAT32
    if arithmetic is Arithmetic.PRODUCT:
        return low, low
    tensors = [x for x in floats if x.array is None]
    # With no tensor to follow, only a lookup in a table of weights is worth narrowing.
    is_low = all(x.dtype == low for x in tensors) if tensors else any(x.rank > 1 for x in floats)
    followed = low if is_low else FLOAT32
    return (FLOAT32 if arithmetic is Arithmetic.BOUNDED else followed), followed


def _fits_float16(array: Array) -> bool:
    """False if a finite value would become infinite, or if all are as tiny as an epsilon."""
    if array.size == 0:
        return True
    largest = max(float(array.max()), -float(array.min()))
    if not np.isfinite(largest):
        largest = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    limits = np.finfo(np.float16)
    return largest == 0 or float(limits.smallest_normal) <= largest <= float(limits.max)
