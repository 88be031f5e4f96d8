"""TensorFlow's element types and their NumPy counterparts."""

from __future__ import annotations

from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bindings import numpy_types
from passes.ir.errors import GraphpassError

Array: TypeAlias = NDArray[Any]

_REF_OFFSET = 100


class DType(IntEnum):
    """An element type, numbered as in TensorFlow. Numbers that have no name here are kept as they are.

    It equals the same type of NumPy or TensorFlow, and its own name: `np.float32`, `tf.float32`, `"float32"`.
    """

    UNKNOWN = 0
    FLOAT32 = 1
    FLOAT64 = 2
    INT32 = 3
    UINT8 = 4
    INT16 = 5
    INT8 = 6
    STRING = 7
    COMPLEX64 = 8
    INT64 = 9
    BOOL = 10
    QINT8 = 11
    QUINT8 = 12
    QINT32 = 13
    BFLOAT16 = 14
    QINT16 = 15
    QUINT16 = 16
    UINT16 = 17
    COMPLEX128 = 18
    FLOAT16 = 19
    RESOURCE = 20
    VARIANT = 21
    UINT32 = 22
    UINT64 = 23

    @classmethod
    def _missing_(cls, value: object) -> DType | None:
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._name_, member._value_ = f"DTYPE_{value}", value
        cls._value2member_map_[value] = member
        return member

    @classmethod
    def of(cls, dtype: DTypeLike | DType) -> DType:
        """The type for a NumPy or TensorFlow dtype."""
        if isinstance(dtype, DType):
            return dtype
        if (number := getattr(dtype, "as_datatype_enum", None)) is not None:
            return cls(number)
        resolved = np.dtype(dtype)
        if resolved.kind in "OSU":
            return cls.STRING
        if resolved not in _FROM_NUMPY:
            if numpy_types.is_bfloat16(resolved):
                return cls.BFLOAT16
            raise GraphpassError(f"TensorFlow has no type for NumPy's {resolved}")
        return _FROM_NUMPY[resolved]

    def __eq__(self, other: object) -> bool:
        if type(other) is DType:
            return self is other
        if isinstance(other, str):
            return other == str(self)
        if isinstance(other, np.dtype) or (isinstance(other, type) and issubclass(other, np.generic)):
            return self.has_numpy and not self.is_quantized and self.numpy == other
        return int.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def is_ref(self) -> bool:
        """Whether this is the type of a TensorFlow 1 reference variable."""
        return self > _REF_OFFSET

    @property
    def base(self) -> DType:
        return DType(self - _REF_OFFSET) if self > _REF_OFFSET else self

    @property
    def has_numpy(self) -> bool:
        return self in _TO_NUMPY or self is DType.BFLOAT16

    @property
    def numpy(self) -> np.dtype[Any]:
        """Strings are objects that hold bytes; quantized types are their plain integers."""
        if self not in _TO_NUMPY:
            if self is DType.BFLOAT16:
                return numpy_types.named("bfloat16")
            raise GraphpassError(f"NumPy cannot hold values of type {self}")
        return _TO_NUMPY[self]

    @property
    def is_floating(self) -> bool:
        return self in _FLOATING

    @property
    def is_integer(self) -> bool:
        return self in _PLAIN and _PLAIN[self].kind in "iu"

    @property
    def is_complex(self) -> bool:
        return self in _COMPLEX

    @property
    def is_quantized(self) -> bool:
        return self in _QUANTIZED


_FLOATING = frozenset({DType.FLOAT32, DType.FLOAT64, DType.FLOAT16, DType.BFLOAT16})
_COMPLEX = frozenset({DType.COMPLEX64, DType.COMPLEX128})
_QUANTIZED: dict[DType, np.dtype[Any]] = {
    dtype: np.dtype(str(dtype)[1:]) for dtype in DType if dtype.name.startswith("Q")
}
_SPECIAL = {DType.UNKNOWN, DType.STRING, DType.BFLOAT16, DType.RESOURCE, DType.VARIANT, *_QUANTIZED}
_PLAIN: dict[DType, np.dtype[Any]] = {dtype: np.dtype(str(dtype)) for dtype in DType if dtype not in _SPECIAL}
_TO_NUMPY = {**_PLAIN, **_QUANTIZED, DType.STRING: np.dtype(object)}
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _PLAIN.items()}
