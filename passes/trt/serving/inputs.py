"""Checking what a caller passes to a signature."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from passes.ir import DType, GraphpassError
from passes.ir.shape import fits, format_shape
from passes.trt.runtime import DeviceArray
from passes.trt.runtime.arrays import dtype_of_interface


class InputPort:
    def __init__(self, name: str, dtype: DType, shape: tuple[int | None, ...] | None) -> None:
        self._name, self._dtype, self._shape = name, dtype, shape
        self._last_accepted: object = None

    def checked(self, value: Any) -> Any:
        """A device array where it is, and anything else as a NumPy array of the input's type."""
        if type(value) is DeviceArray:
            form = value.shape, value.dtype
        elif type(value) is not np.ndarray and (
            interface := getattr(value, "__cuda_array_interface__", None)
        ):
            form = tuple(interface["shape"]), dtype_of_interface(interface)
            value = SimpleNamespace(__cuda_array_interface__=interface, owner=value)  # Slow to ask for twice.
        else:
            value = _converted(self._name, value, self._dtype)
            form = value.shape, value.dtype
        if form != self._last_accepted:
            shape, dtype = form
            if dtype != self._dtype.numpy:
                raise GraphpassError(f"input {self._name!r} must be {self._dtype}, not {dtype}")
            if self._shape is not None and not fits(shape, self._shape):
                wanted, given = format_shape(self._shape), format_shape(shape)
                raise GraphpassError(f"input {self._name!r} must have shape {wanted}, not {given}")
            self._last_accepted = form
        return value


def _converted(name: str, value: Any, dtype: DType) -> Any:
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
