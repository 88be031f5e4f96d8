"""Arrays in device memory."""

import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bindings import cuda, dlpack, numpy_types
from passes.ir.errors import GraphpassError

if TYPE_CHECKING:
    from passes.trt.runtime.queue import Queue

Shape = tuple[int, ...]
Shapes = tuple[Shape, ...]


class DeviceArray:
    """A C-contiguous array on the GPU.

    `cupy.asarray`, `torch.as_tensor` and any `from_dlpack` view it without a copy; `numpy.asarray` copies
    it to the host.
    """

    __slots__ = ("_exported", "address", "base", "dtype", "nbytes", "queue", "shape")

    def __init__(
        self, queue: "Queue", shape: Shape, dtype: np.dtype[Any], address: int = 0, base: object = None
    ) -> None:
        """Views the memory that `base` owns at `address`; with no base, allocates (inside a scope)."""
        self.queue = queue
        self.shape = shape
        self.dtype = dtype
        self.nbytes: int = math.prod(shape) * dtype.itemsize
        self.base = base
        self._exported = False
        self.address = 0  # In case allocation fails.
        self.address = queue.stream.allocate(self.nbytes) if base is None else address

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.base is None and self.address and not is_finalizing():
            stream = self.queue.stream
            if self._exported:  # Another library may still have kernels that read it.
                with stream.device:
                    stream.wait_for(cuda.LEGACY_STREAM)
            stream.release(self.address, self.nbytes)

    def __reduce__(self) -> Any:
        raise TypeError("a DeviceArray cannot be copied or pickled; numpy.asarray gives its values")

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype})"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _mark_exported(self) -> None:
        owner: object = self
        while isinstance(owner, DeviceArray):
            owner._exported = True
            owner = owner.base

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._mark_exported()
        # No stream: callers get finished results, and plugins are handed the stream.
        data = (self.address if self.nbytes else 0, False)
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": data, "stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.queue.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        """Callers get finished results, so the consumer's stream has nothing to wait for."""
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported only as a view, on its own GPU")
        self._mark_exported()
        return dlpack.capsule_of(self, self.address, self.shape, self.dtype, self.queue.device.ordinal)

    def view(self, shape: Shape) -> "DeviceArray":
        """The first elements of the same memory, in another shape."""
        if math.prod(shape) > self.size:
            raise GraphpassError(f"shape {shape} does not fit in an array of shape {self.shape}")
        return DeviceArray(self.queue, shape, self.dtype, self.address, self)

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        with self.queue.scope() as scope:
            return scope.to_host([self])[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a DeviceArray reaches the host only as a copy")
        return np.asarray(self.numpy(), dtype)


def device_interface(value: Any) -> dict[str, Any] | None:
    """The `__cuda_array_interface__` of an array on a GPU, which may offer only DLPack; else None."""
    interface: dict[str, Any] | None = getattr(value, "__cuda_array_interface__", None)
    if interface is None and dlpack.is_on_gpu(value):
        try:
            return dlpack.interface_of(value)
        except (BufferError, TypeError) as error:
            raise GraphpassError(f"a device array cannot be read through DLPack: {error}") from error
    return interface


def dtype_of_interface(interface: dict[str, Any]) -> np.dtype[Any]:
    typestr = interface["typestr"]
    # NumPy's type string for bfloat16 says only "two bytes".
    return numpy_types.named("bfloat16" if typestr[1:] == "V2" else typestr)


def borrow(queue: "Queue", owner: object, interface: dict[str, Any]) -> DeviceArray:
    """A view of another library's array, which later work on the queue sees finished."""
    shape, dtype = tuple(interface["shape"]), dtype_of_interface(interface)
    strides = interface.get("strides")
    if (strides and not _is_contiguous(shape, strides, dtype.itemsize)) or interface.get("mask") is not None:
        raise GraphpassError("a device array must be C-contiguous and unmasked; make a contiguous copy first")
    # Before version 3 (PyTorch) there is no stream, and the default one is where the work usually is.
    stream = interface.get("stream", cuda.LEGACY_STREAM)
    if stream is not None and stream != queue.stream.handle:
        queue.stream.wait_for(stream)
    return DeviceArray(queue, shape, dtype, interface["data"][0], (owner, interface))


def _is_contiguous(shape: Shape, strides: Shape, itemsize: int) -> bool:
    step = itemsize
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size > 1 and stride != step:
            return 0 in shape
        step *= size
    return True
