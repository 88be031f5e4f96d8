"""Arrays from a PredictRequest, and into a PredictResponse."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from passes.formats.files import wire
from passes.ir import Array, DType, GraphpassError
from passes.ir.schema import Proto
from passes.ir.tensor import Tensor, value_field
from passes.server.batches import Tensors
from passes.server.errors import Code, RequestError
from passes.trt.serving.signature import TensorSpec

# Packed, the values of these fields are an array's own bytes.
_RAW_FIELDS = frozenset({"float_val", "double_val", "scomplex_val", "dcomplex_val", "bool_val"})
_OUTPUTS, _KEY, _VALUE = 1, 1, 2
_USUAL_RANK, _USUAL_SHAPE_BYTES = 8, 64


def check_input_names(given: Collection[str], specs: Mapping[str, TensorSpec]) -> None:
    if (names := set(given)) != specs.keys():
        faults = {"is missing": specs.keys() - names, "has unknown": names - specs.keys()}
        listed = " and ".join(f"{fault} inputs {sorted(keys)[:20]}" for fault, keys in faults.items() if keys)
        raise RequestError(f"the request {listed}; the signature takes {sorted(specs)}")


def read_inputs(protos: Mapping[str, Proto], specs: Mapping[str, TensorSpec], max_bytes: int) -> Tensors:
    """`max_bytes` bounds the arrays, since one listed value can stand for a tensor of any size."""
    check_input_names(protos, specs)
    arrays, total = {}, 0
    for name, (dtype, _) in specs.items():
        if (proto := protos[name]).dtype != int(dtype):
            sent = next((str(each) for each in DType if each == proto.dtype), f"type {proto.dtype}")
            raise RequestError(f"input {name!r} must be {dtype}, not {sent}")
        if (array := _plain_array(proto, dtype)) is not None and total + array.nbytes <= max_bytes:
            arrays[name] = array
            total += array.nbytes
            continue
        tensor = Tensor.from_proto(proto)
        total += tensor.nbytes
        if strings := proto.string_val:
            total += max(tensor.size - len(strings), 0) * len(strings[-1])
        if total > max_bytes:
            raise RequestError(f"the inputs take more than {max_bytes} bytes", Code.RESOURCE_EXHAUSTED)
        try:
            arrays[name] = np.asarray(tensor.array, order="C")
        except GraphpassError as error:
            raise RequestError(f"input {name!r}: {error}") from error
    return arrays


def _plain_array(proto: Proto, dtype: DType) -> Array | None:
    """What clients usually send, read several times as fast as a Tensor is. None for all else."""
    if len(serialized := (shape := proto.tensor_shape).SerializeToString()) > _USUAL_SHAPE_BYTES:
        return None
    content = proto.tensor_content
    form = _plain_form(shape.FromString, serialized, int(dtype), len(content))
    return None if form is None else np.ndarray(*form, content)


@functools.lru_cache(256)
def _plain_form(
    parse: Proto, serialized: bytes, number: int, nbytes: int
) -> tuple[list[int], np.dtype[Any]] | None:
    shape, dtype = [dim.size for dim in parse(serialized).dim], DType(number)
    if dtype is DType.STRING or not dtype.has_numpy or not 0 < len(shape) <= _USUAL_RANK or min(shape) < 1:
        return None
    return (shape, dtype.numpy) if nbytes == math.prod(shape) * dtype.numpy.itemsize else None


def write_response(heading: bytes, outputs: Tensors) -> bytes:
    """Values go in the typed fields, as TF Serving's do. Floats are copied once, with no Python objects.

    `heading` is the serialized response without its outputs.
    """
    pieces: wire.Pieces = [heading]
    for name, array in outputs.items():
        if array.dtype == np.float32 and array.flags.c_contiguous and array.size:
            pieces += _before_floats(name, array.shape), array.data
        else:
            pieces += _entry(name, Tensor.of(array))
    return b"".join(pieces)


@functools.lru_cache(256)
def _before_floats(name: str, shape: tuple[int, ...]) -> bytes:
    return b"".join(_entry(name, Tensor.of(np.empty(shape, np.float32)))[:-1])


def _entry(name: str, tensor: Tensor) -> wire.Pieces:
    entry = [wire.field(_KEY, name.encode()), *wire.nested(_VALUE, _tensor_pieces(tensor))]
    return wire.nested(_OUTPUTS, entry)


def _tensor_pieces(tensor: Tensor) -> wire.Pieces:
    proto, (field, item_type) = tensor.header(), value_field(tensor.dtype)
    if field in _RAW_FIELDS:
        number = proto.DESCRIPTOR.fields_by_name[field].number
        return [proto.SerializeToString(), *wire.nested(number, [tensor.buffer()])]
    values = tensor.array.ravel()
    getattr(proto, field).extend((values if values.dtype == object else values.view(item_type)).tolist())
    return [proto.SerializeToString()]
