"""Checking the arrays that a caller feeds."""

from typing import Any

import numpy as np

from passes.ir import DType, GraphpassError
from passes.ir.shape import fits, format_shape


def check_input(
    name: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    wanted: DType,
    dims: tuple[int | None, ...] | None,
) -> None:
    """Raise unless an array of that shape and type fits the input."""
    if dtype != wanted.numpy:
        raise GraphpassError(f"input {name!r} must be {wanted}, not {dtype}")
    if dims is not None and not fits(shape, dims):
        raise GraphpassError(
            f"input {name!r} must have shape {format_shape(dims)}, not {format_shape(shape)}"
        )


def as_input(name: str, value: Any, dtype: DType) -> Any:
    """Changes the width of numbers, as TensorFlow does, but no integer's value and no number's kind."""
    if dtype is DType.STRING:
        array = np.asarray(value, object)
        items = [item.encode() if isinstance(item, str) else item for item in array.flat]
        if not all(isinstance(item, bytes) for item in items):
            raise GraphpassError(f"input {name!r} must be strings")
        return np.array(items, object).reshape(array.shape)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise GraphpassError(f"input {name!r} is not an array: {error}") from error
    if array.dtype == dtype.numpy:
        return array
    kinds = "iuf" if dtype.is_floating else "iufc" if dtype.is_complex else "iu" if dtype.is_integer else "b"
    if array.dtype.kind not in kinds and array.size:
        return array
    converted = array.astype(dtype.numpy)
    if dtype.is_integer and not np.array_equal(converted, array):
        raise GraphpassError(f"input {name!r} has values that do not fit in {dtype}")
    return converted
