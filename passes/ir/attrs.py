"""Attributes as Python values.

| In the file | Here |
|---|---|
| int, float, bool | the same |
| string | `str` if the op declares the attribute, else `bytes` |
| type, tensor, shape, function | `DType`, `Tensor`, `ShapeAttr`, `FunctionRef` |
| list | a tuple of those |
| anything else | `RawAttr`, written back as it came |

All are immutable and hashable.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from passes.ir.dtypes import DType
from passes.ir.errors import GraphpassError
from passes.ir.schema import AttrValue, Proto
from passes.ir.shape import Dim
from passes.ir.tensor import Tensor

_LIST_FIELDS = ("s", "i", "f", "b", "type", "shape", "tensor", "func")
_LONGEST_WORD = 32


@dataclass(frozen=True, slots=True)
class ShapeAttr:
    """A declared shape. None is an unknown size, or in place of all sizes an unknown rank."""

    dims: tuple[int | None, ...] | None

    @classmethod
    def of(cls, shape: Iterable[Dim | None] | None) -> ShapeAttr:
        if shape is None:
            return cls(None)
        return cls(tuple([int(d) if isinstance(d, int | np.integer) and d >= 0 else None for d in shape]))

    @classmethod
    def from_proto(cls, proto: Proto) -> ShapeAttr:
        if proto.unknown_rank:
            return cls(None)
        return cls(tuple([None if (size := dim.size) < 0 else size for dim in proto.dim]))

    def write(self, proto: Proto) -> None:
        """Fill an empty TensorShapeProto."""
        proto.unknown_rank = self.dims is None
        for size in self.dims or ():
            proto.dim.add(size=-1 if size is None else size)


@dataclass(frozen=True, slots=True)
class FunctionRef:
    """Names a function of the model's library."""

    name: str
    attrs: tuple[tuple[str, Any], ...] = ()


@dataclass(frozen=True, slots=True)
class RawAttr:
    """A serialized AttrValue."""

    serialized: bytes


def decode_attr(proto: Proto, as_text: bool = False) -> Any:
    kind = proto.WhichOneof("value")
    if kind == "list":
        fields = proto.list.ListFields()
        if not fields:
            return ()
        if len(fields) == 1:
            field, items = fields[0]
            return tuple([_decode_item(field.name, item, as_text) for item in items])
    elif kind in _LIST_FIELDS:
        return _decode_item(kind, getattr(proto, kind), as_text)
    return RawAttr(proto.SerializeToString(deterministic=True))


def _decode_item(kind: str, item: Any, as_text: bool) -> Any:
    if kind == "type":
        return DType(item)
    if kind == "s":
        return item.decode(errors="surrogateescape") if as_text else item
    if kind == "shape":
        return ShapeAttr.from_proto(item)
    if kind == "tensor":
        return Tensor.from_proto(item)
    if kind == "func":
        return FunctionRef(item.name, tuple((key, decode_attr(item.attr[key])) for key in sorted(item.attr)))
    return item


def encode_attr(value: Any) -> Proto:
    if isinstance(value, RawAttr):
        return AttrValue.FromString(value.serialized)
    proto = AttrValue()
    if isinstance(value, tuple):
        proto.list.SetInParent()
        for item in value:
            kind = _kind(item)
            items = getattr(proto.list, kind)
            if kind in ("shape", "tensor", "func"):
                _write_message(item, items.add())
            else:
                items.append(_plain(item))
    elif (kind := _kind(value)) in ("shape", "tensor", "func"):
        _write_message(value, getattr(proto, kind))
    else:
        setattr(proto, kind, _plain(value))
    return proto


def normalize_attr(value: Any) -> Any:
    """Accept lists, and NumPy's values and types, where a caller sets an attribute."""
    if type(value) in _KINDS:
        return value
    if isinstance(value, list | tuple):
        return tuple([normalize_attr(item) for item in value])
    if isinstance(value, np.dtype | type) or hasattr(value, "as_datatype_enum"):
        return DType.of(value)
    if isinstance(value, np.generic):
        return value.item()
    return Tensor.of(value) if isinstance(value, np.ndarray) else value


def shared(attrs: Mapping[str, Any]) -> Mapping[str, Any]:
    """Most nodes have only types and words as attributes, and those that agree can hold one mapping."""
    for value in attrs.values():
        if type(value) is not DType and (type(value) is not str or len(value) > _LONGEST_WORD):
            return attrs
    return _mapping_of(tuple(attrs.items()))


@functools.lru_cache(maxsize=1024)
def _mapping_of(items: tuple[tuple[str, DType | str], ...]) -> Mapping[str, Any]:
    return dict(items)


_KINDS = {
    DType: "type",
    bool: "b",
    int: "i",
    float: "f",
    str: "s",
    bytes: "s",
    ShapeAttr: "shape",
    Tensor: "tensor",
    FunctionRef: "func",
}


def _kind(value: Any) -> str:
    if type(value) not in _KINDS:
        raise GraphpassError(f"an attribute cannot hold a {type(value).__name__}: {value!r}")
    return _KINDS[type(value)]


def _plain(value: Any) -> Any:
    return value.encode(errors="surrogateescape") if isinstance(value, str) else value


def _write_message(value: ShapeAttr | Tensor | FunctionRef, proto: Proto) -> None:
    proto.SetInParent()
    if isinstance(value, ShapeAttr):
        value.write(proto)
    elif isinstance(value, Tensor):
        proto.CopyFrom(value.to_proto())
    else:
        proto.name = value.name
        for key, item in value.attrs:
            proto.attr[key].CopyFrom(encode_attr(item))


_MAY_NAME_FUNCTIONS = frozenset({FunctionRef, tuple})


def functions_named(values: Iterable[Any]) -> list[str]:
    """The functions that attribute values refer to, at any depth."""
    names: list[str] = []
    pending = list(values)
    if _MAY_NAME_FUNCTIONS.isdisjoint(map(type, pending)):
        return names
    for value in pending:
        if type(value) is FunctionRef:
            names.append(value.name)
            pending += [item for _, item in value.attrs]
        elif type(value) is tuple and value and type(value[0]) is FunctionRef:
            pending += value
    return names
