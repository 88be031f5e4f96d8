"""The bodies of TF Serving's REST predictions: rows (`instances`) or columns (`inputs`)."""

import base64
import contextlib
import itertools
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from passes.ir import Array, DType
from passes.server.batches import Tensors
from passes.server.errors import RequestError
from passes.server.proto_tensors import check_input_names
from passes.trt.serving.signature import TensorSpec

_MAX_RANK = 32
_JSON_TYPES = {
    bool: "a boolean",
    int: "an integer",
    float: "a floating-point number",
    str: "a string",
    list: "a list",
    dict: "an object",
    type(None): "null",
}


def read_body(body: bytes) -> dict[str, Any]:
    try:
        document = json.loads(body)
    except RecursionError:
        raise RequestError(f"the JSON is nested too deeply; a tensor has at most {_MAX_RANK} axes") from None
    except ValueError as error:
        raise RequestError(f"JSON Parse error: {error}") from None
    if not isinstance(document, dict) or ("instances" in document) == ("inputs" in document):
        raise RequestError("the body must be a JSON object with either 'instances' or 'inputs'")
    if not isinstance(document.setdefault("signature_name", ""), str):
        raise RequestError("'signature_name' must be a string")
    return document


def read_inputs(document: Mapping[str, Any], specs: Mapping[str, TensorSpec]) -> Tensors:
    columns = document["inputs"] if "inputs" in document else _columns(document["instances"], specs)
    if not _has_names(columns, specs):
        if len(specs) != 1:
            raise RequestError(f"the inputs must be named; the signature takes {sorted(specs)}")
        columns = dict.fromkeys(specs, columns)
    check_input_names(columns, specs)
    return {name: _array(name, columns[name], spec.dtype) for name, spec in specs.items()}


def _has_names(value: Any, specs: Mapping[str, TensorSpec]) -> bool:
    return isinstance(value, dict) and (value.keys() != {"b64"} or "b64" in specs)


def _columns(rows: Any, specs: Mapping[str, TensorSpec]) -> Any:
    if not isinstance(rows, list) or not rows:
        raise RequestError("'instances' must be a list that is not empty")
    if not _has_names(rows[0], specs):
        return rows
    for row in rows:
        if not isinstance(row, dict):
            raise RequestError("'instances' mixes objects with other values")
        check_input_names(row, specs)
    return {name: [row[name] for row in rows] for name in specs}


def _array(name: str, value: Any, dtype: DType) -> Array:
    items, shape = [value], list[int]()
    while items and type(items[0]) is list:
        if set(map(type, items)) != {list} or len(set(map(len, items))) != 1:
            raise RequestError(f"input {name!r} has lists of unequal size along axis {len(shape)}")
        shape.append(len(items[0]))
        if len(shape) > _MAX_RANK:
            raise RequestError(f"input {name!r} is nested too deeply; a tensor has at most {_MAX_RANK} axes")
        items = list(itertools.chain.from_iterable(items))
    for wrong in set(map(type, items)) - _accepted(dtype):
        raise RequestError(f"input {name!r} is {dtype}, which cannot take {_JSON_TYPES[wrong]}")
    try:
        if dtype is DType.STRING:
            items = [*map(_bytes, items)]
        elif dtype.is_integer and items:
            limits = np.iinfo(dtype.numpy)
            if min(items) < limits.min or max(items) > limits.max:
                raise OverflowError(f"a value does not fit in {dtype}")
        with np.errstate(over="ignore"):
            return np.array(items, dtype.numpy).reshape(shape)
    except (ValueError, OverflowError) as error:
        raise RequestError(f"input {name!r}: {error}") from None


def _accepted(dtype: DType) -> set[type]:
    if dtype.is_floating or dtype.is_integer:
        return {int, float} if dtype.is_floating else {int}
    return {str, dict} if dtype is DType.STRING else {bool} if dtype is DType.BOOL else set()


def _bytes(item: str | dict[str, Any]) -> bytes:
    if isinstance(item, str):
        return item.encode()
    if item.keys() != {"b64"} or not isinstance(item["b64"], str):
        raise ValueError('an object must be {"b64": "..."}')
    try:
        # As in TF Serving, line breaks are allowed and padding is optional.
        text = "".join(item["b64"].split())
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError as error:
        raise ValueError(f"bad base64: {error}") from None


def write_body(outputs: Tensors, as_rows: bool) -> str:
    columns = {name: _lists(name, array) for name, array in outputs.items()}
    if as_rows and (len(sizes := {array.shape[:1] for array in outputs.values()}) > 1 or () in sizes):
        raise RequestError("the outputs share no first axis, so they have no rows: send 'inputs' instead")
    if len(columns) == 1:
        (value,) = columns.values()
    else:
        value = [dict(zip(columns, row)) for row in zip(*columns.values())] if as_rows else columns
    return json.dumps({"predictions" if as_rows else "outputs": value})


def _lists(name: str, array: Array) -> Any:
    if array.dtype.kind == "c":
        raise RequestError(f"output {name!r} is complex, which JSON cannot hold: use gRPC")
    if array.dtype == object:
        items = [_string(item, name.endswith("_bytes")) for item in array.flat]
        array = np.array(items, object).reshape(array.shape)
    return array.tolist()


def _string(item: bytes, is_binary: bool) -> str | dict[str, str]:
    if not is_binary:
        with contextlib.suppress(UnicodeDecodeError):
            return item.decode()
    return {"b64": base64.b64encode(item).decode()}
