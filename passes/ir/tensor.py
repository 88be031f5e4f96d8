"""Constant values, decoded on first use."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from passes.ir.dtypes import Array, DType
from passes.ir.errors import GraphpassError
from passes.ir.schema import Proto, TensorProto

# A few bytes of a file can claim any shape: beyond this, a short list of values is not padded out.
_MAX_PADDING = 2**24
_SAMPLED_ELEMENTS = 64
_TINY_ELEMENTS, _TINY_BYTES = 64, 1024

# The TensorProto field that lists each type's values, and how its items read as NumPy values.
_FIELDS: dict[DType, tuple[str, str]] = {
    DType.FLOAT32: ("float_val", "float32"),
    DType.FLOAT64: ("double_val", "float64"),
    DType.COMPLEX64: ("scomplex_val", "float32"),
    DType.COMPLEX128: ("dcomplex_val", "float64"),
    DType.FLOAT16: ("half_val", "uint16"),
    DType.BFLOAT16: ("half_val", "uint16"),
    DType.INT64: ("int64_val", "int64"),
    DType.UINT32: ("uint32_val", "uint32"),
    DType.UINT64: ("uint64_val", "uint64"),
    DType.BOOL: ("bool_val", "bool"),
    DType.STRING: ("string_val", "object"),
}


class Tensor:
    """An immutable constant. Equal means the same type, shape and bits, so -0.0 is not 0.0."""

    __slots__ = ("_array", "_hash", "_load", "_stored", "dtype", "is_readable", "shape")

    def __init__(self, dtype: DType, shape: tuple[int, ...], load: Callable[[], Array] | None) -> None:
        """A tensor whose values come from `load` when they are first needed."""
        self.dtype = dtype
        self.shape = shape
        # False for what is left to TensorFlow: variants, resources, and a few values padded to a vast size.
        self.is_readable = dtype.has_numpy
        self._stored: Proto | bytes | None = None
        self._load = load
        self._array: Array | None = None
        self._hash: int | None = None

    @classmethod
    def of(cls, value: ArrayLike, dtype: DType | None = None) -> Tensor:
        """Wrap an array without copying it. Python numbers become int32 and float32, as in TensorFlow."""
        if dtype is None:
            dtype = DType.of(np.asarray(value).dtype)
            if not isinstance(value, np.ndarray | np.generic):
                dtype = {DType.INT64: DType.INT32, DType.FLOAT64: DType.FLOAT32}.get(dtype, dtype)
        array = np.asarray(value, dtype.numpy)
        if dtype is DType.STRING:
            items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
            array = np.array(items, object).reshape(array.shape)
        return cls(dtype, array.shape, lambda: array)

    @classmethod
    def from_proto(cls, proto: Proto) -> Tensor:
        dtype, shape = DType(proto.dtype), tuple([dim.size for dim in proto.tensor_shape.dim])
        tensor, size = cls(dtype, shape, None), math.prod(shape)
        tensor._stored = proto
        # A part of a message keeps all of it alive, which a tiny tensor is not worth.
        if size <= _TINY_ELEMENTS and len(serialized := proto.SerializeToString()) <= _TINY_BYTES:
            tensor._stored = serialized
        elif tensor.is_readable and size > _MAX_PADDING:
            listed = len(getattr(proto, value_field(dtype)[0])) // (2 if dtype.is_complex else 1)
            tensor.is_readable = not 1 < listed < size - _MAX_PADDING
        return tensor

    @property
    def proto(self) -> Proto | None:
        """The message that it was read from, if any."""
        return TensorProto.FromString(self._stored) if type(self._stored) is bytes else self._stored

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def array(self) -> Array:
        """The values, read-only. One value repeated is a broadcast view, which takes no memory."""
        if self._array is None:
            self._array = (self._load() if self._load else _decode(self.proto, self.dtype, self.shape)).view()
            self._array.flags.writeable = False
        return self._array

    @property
    def is_splat(self) -> bool:
        """Whether it is held as one value repeated."""
        array = self.array
        return array.size > 1 and all(step == 0 or n == 1 for step, n in zip(array.strides, array.shape))

    @property
    def nbytes(self) -> int:
        """The memory that TensorFlow needs for it."""
        return self.size * self.dtype.numpy.itemsize if self.dtype.has_numpy else 0

    def buffer(self) -> memoryview:
        """The bytes of a numeric tensor in row-major order, copied only if they are not contiguous."""
        return np.ascontiguousarray(self.array).reshape(-1).view(np.uint8).data

    def header(self) -> Proto:
        """A TensorProto with the type and shape alone."""
        proto = TensorProto(dtype=self.dtype)
        proto.tensor_shape.SetInParent()
        for size in self.shape:
            proto.tensor_shape.dim.add(size=size)
        return proto

    def to_proto(self) -> Proto:
        if self._stored is not None:
            return self.proto
        proto = self.header()
        if self.dtype is DType.STRING:
            proto.string_val.extend(self.array.flat[: 1 if self.is_splat else None])
        elif self.size == 1 or self.is_splat:
            field, item_type = value_field(self.dtype)
            getattr(proto, field).extend(self.array.flat[:1].view(item_type).tolist())
        else:
            proto.tensor_content = self.array.tobytes()
        return proto

    def __hash__(self) -> int:
        # A sample keeps hashing cheap for large weights; equality reads the rest.
        if self._hash is None:
            sample = _bits(self.array.flat[:_SAMPLED_ELEMENTS]) if self.is_readable else None
            self._hash = hash((self.dtype, self.shape, sample))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not (isinstance(other, Tensor) and self.is_readable and hash(self) == hash(other)):
            return False
        if self.dtype is not other.dtype or self.shape != other.shape:
            return False
        if self.size <= _SAMPLED_ELEMENTS or self.is_splat or other.is_splat:
            alike = self.size <= _SAMPLED_ELEMENTS or self.is_splat == other.is_splat
            return alike and _bits(self.array.flat[:_SAMPLED_ELEMENTS]) == _bits(
                other.array.flat[:_SAMPLED_ELEMENTS]
            )
        if self.dtype is DType.STRING:
            return bool(np.array_equal(self.array, other.array))
        return bool(np.array_equal(self.buffer(), other.buffer()))

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, {list(self.shape)})"


def _bits(values: Array) -> object:
    return tuple(values) if values.dtype == object else values.tobytes()


def value_field(dtype: DType) -> tuple[str, str]:
    return _FIELDS.get(dtype) or ("int_val", dtype.numpy.name)


def _decode(proto: Proto, dtype: DType, shape: tuple[int, ...]) -> Array:
    size, numpy_type = math.prod(shape), dtype.numpy
    described = f"a {dtype} constant of shape {list(shape)}"
    if min(shape, default=0) < 0 or len(shape) > 32 or math.prod(filter(None, shape)) >= 2**56:
        raise GraphpassError(f"{described} is impossible")
    if content := proto.tensor_content:
        if dtype is DType.STRING:
            return np.array(_split_strings(content, size, described), object).reshape(shape)
        if len(content) != size * numpy_type.itemsize:
            raise GraphpassError(f"{described} holds {len(content)} bytes, not {size * numpy_type.itemsize}")
        return np.frombuffer(content, numpy_type).reshape(shape)

    field, item_type = value_field(dtype)
    items = getattr(proto, field)
    if field in ("int_val", "half_val"):
        values = np.array(items, np.int32).astype(item_type).view(numpy_type)
    elif dtype.is_complex:
        values = np.array(items[: len(items) // 2 * 2], item_type).view(numpy_type)
    else:
        values = np.array(items[:], item_type)
    if len(values) >= size:
        return values[:size].reshape(shape)
    # TensorFlow repeats the last value, or takes zero if there is none.
    if len(values) == 0:
        values = np.array([b""], object) if dtype is DType.STRING else np.zeros(1, numpy_type)
    if len(values) == 1:
        return np.broadcast_to(values.reshape(()), shape)
    if size - len(values) > _MAX_PADDING:
        raise GraphpassError(f"{described} lists only {len(values)} values, and is too large to fill in")
    return np.concatenate([values, np.broadcast_to(values[-1:], size - len(values))]).reshape(shape)


def _split_strings(content: bytes, count: int, described: str) -> list[bytes]:
    """Packed strings are every length as a varint, then every string."""
    lengths: list[int] = []
    length = shift = position = 0
    while len(lengths) < count and position < len(content) and shift < 64:
        byte = content[position]
        position += 1
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    if len(lengths) != count or position + sum(lengths) != len(content):
        raise GraphpassError(f"{described} holds damaged strings")
    strings = []
    for length in lengths:
        strings.append(content[position : position + length])
        position += length
    return strings
