"""DLPack for arrays on a GPU, in terms of `__cuda_array_interface__`.

Capsules are only read or relabelled here. Their producer, or NumPy, frees them in C.
"""

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from bindings import cuda, numpy_types

CUDA = 2
"""`kDLCUDA`."""

_CUDA_MANAGED = 13
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_CODES = {kind: code for code, kind in _KINDS.items()}


class _Tensor(ctypes.Structure):
    """`DLTensor`, which is the first member of an unversioned capsule."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _tensor_in(capsule: object) -> _Tensor:
    return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def is_on_gpu(value: Any) -> bool:
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (CUDA, _CUDA_MANAGED)


def interface_of(value: Any) -> dict[str, Any]:
    """A `__cuda_array_interface__` that keeps the memory alive. TypeError for a type that NumPy lacks."""
    capsule = value.__dlpack__(stream=cuda.LEGACY_STREAM)
    tensor = _tensor_in(capsule)
    if tensor.code not in _KINDS or tensor.lanes != 1:
        raise TypeError(f"DLPack type code {tensor.code} with {tensor.lanes} lanes is not supported")
    kind = _KINDS[tensor.code]
    dtype = numpy_types.named(kind if kind == "bool" else f"{kind}{tensor.bits}")
    strides = (
        tuple(step * dtype.itemsize for step in tensor.strides[: tensor.ndim]) if tensor.strides else None
    )
    return {
        "version": 3,
        "shape": tuple(tensor.shape[: tensor.ndim]),
        "strides": strides,
        "typestr": dtype.str,
        "data": (tensor.data + tensor.byte_offset, False),
        "stream": cuda.LEGACY_STREAM,
        "capsule": capsule,
    }


def capsule_of(owner: object, address: int, shape: tuple[int, ...], dtype: np.dtype[Any], gpu: int) -> Any:
    """Exports C-contiguous device memory, and keeps `owner` alive until the consumer is done."""
    if (kind := dtype.name.rstrip("0123456789")) not in _CODES:
        raise BufferError(f"DLPack cannot export {dtype}")
    # NumPy never reads this array: it only describes it, as a type of the same width that it knows.
    typestr = "<u2" if kind == "bfloat" else dtype.str
    interface = {"version": 3, "shape": shape, "typestr": typestr, "data": (address, False)}
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id, tensor.code = CUDA, gpu, _CODES[kind]
    return capsule
