"""When two arrays count as the same."""

from dataclasses import dataclass

import numpy as np

from passes.ir import Array, DType, Model
from passes.ir.shape import format_shape


@dataclass(frozen=True)
class Tolerance:
    """Floats may differ by `relative` times (the expected value plus the tensor's largest), plus `absolute`.

    NaN and infinities must be in the same places. Other types are always compared exactly.
    """

    relative: float
    absolute: float = 0.0


# Room for the rounding that folding scales into weights changes, through a deep network.
_BY_DTYPE = {
    DType.FLOAT64: Tolerance(1e-9, 1e-12),
    DType.COMPLEX128: Tolerance(1e-9, 1e-12),
    DType.FLOAT32: Tolerance(1e-4, 1e-6),
    DType.COMPLEX64: Tolerance(1e-4, 1e-6),
    DType.FLOAT16: Tolerance(5e-3, 1e-4),
    DType.BFLOAT16: Tolerance(2e-2, 1e-3),
}
# Even float32 engines multiply in TF32.
ENGINE_TOLERANCES = {"fp32": 5e-3, "fp16": 2e-2, "bf16": 1e-1, "int8": 2e-1}
# Not casts, as weights that are merely stored in 16 bits add no rounding.
_ARITHMETIC = ("AddV2", "BatchMatMulV2", "BiasAdd", "Conv2D", "Einsum", "MatMul", "Mul")


def mixed_precision(model: Model) -> tuple[str, Tolerance] | None:
    """The 16-bit precision in which a model itself computes, which bounds that of its float32 outputs."""
    dtypes = {node.output.dtype for graph in model.graphs for node in graph.find(*_ARITHMETIC)}
    for name, dtype in (("bf16", DType.BFLOAT16), ("fp16", DType.FLOAT16)):
        if dtype in dtypes:
            return name, _BY_DTYPE[dtype]
    return None


def difference(want: Array, got: Array, tolerance: Tolerance | None = None, slack: float = 0.0) -> str | None:
    """How `got` differs, in words; None if no more than the share `slack` of its elements do."""
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{format_shape(got.shape)}, not {want.dtype}{format_shape(want.shape)}"
    wrong = wrong_elements(want, got, tolerance)
    if np.count_nonzero(wrong) <= slack * wrong.size:
        return None
    index = np.unravel_index(np.argmax(wrong), wrong.shape)
    return (
        f"differs in {np.count_nonzero(wrong)} of {wrong.size} elements: "
        f"{format_shape(map(int, index))} is {_shown(got[index])}, not {_shown(want[index])}"
    )


def wrong_elements(want: Array, got: Array, tolerance: Tolerance | None) -> Array:
    """A mask, for arrays of one type and shape."""
    if not _is_inexact(want):
        return np.asarray(got != want)
    allowed = tolerance or _BY_DTYPE[DType.of(want.dtype)]
    want, got = _widened(want), _widened(got)
    absolute = allowed.absolute + allowed.relative * _scale(want)
    with np.errstate(all="ignore"):
        return np.asarray(~np.isclose(got, want, allowed.relative, absolute, equal_nan=True))


def relative_error(want: Array, got: Array) -> float:
    """The largest error among finite values, as a share of the largest expected value."""
    if not _is_inexact(want):
        return 0.0
    want, got = _widened(want), _widened(got)
    with np.errstate(all="ignore"):
        return _scale(got - want) / (_scale(want) or 1.0)


def _is_inexact(array: Array) -> bool:
    return DType.of(array.dtype) in _BY_DTYPE


def is_all_nan(array: Array) -> bool:
    return _is_inexact(array) and array.size > 0 and bool(np.isnan(_widened(array)).all())


def _widened(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _scale(array: Array) -> float:
    array = np.asarray(array)
    return float(np.abs(array[np.isfinite(array)]).max(initial=0.0))


def _shown(element: object) -> str:
    return repr(element[:40]) if isinstance(element, bytes) else str(element)
