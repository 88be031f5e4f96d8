"""Checking what a caller passes to a signature."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from passes.execute.feeds import as_input, check_input
from passes.ir import DType
from passes.trt.runtime import DeviceArray
from passes.trt.runtime.arrays import device_interface, dtype_of_interface


class InputPort:
    def __init__(self, name: str, dtype: DType, shape: tuple[int | None, ...] | None) -> None:
        self._name, self._dtype, self._shape = name, dtype, shape
        self._last_accepted: object = None

    def checked(self, value: Any) -> Any:
        """A device array where it is, and anything else as a NumPy array of the input's type."""
        if type(value) is DeviceArray:
            form = value.shape, value.dtype
        elif type(value) is not np.ndarray and (interface := device_interface(value)):
            form = tuple(interface["shape"]), dtype_of_interface(interface)
            value = SimpleNamespace(__cuda_array_interface__=interface, owner=value)  # Slow to ask for twice.
        else:
            value = as_input(self._name, value, self._dtype)
            form = value.shape, value.dtype
        if form != self._last_accepted:
            check_input(self._name, *form, self._dtype, self._shape)
            self._last_accepted = form
        return value
