"""Telling segments apart by all that they compute."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import Any

from passes.ir import DType, Function, FunctionRef, Tensor
from passes.ir.attrs import encode_attr
from passes.ir.semantics import ARG
from passes.ir.traversal import ancestors


def segment_digest(function: Function, marks: Mapping[str, object] | None = None) -> str:
    """Covers the ops, wiring, attributes and weights of a function and of all that it calls.

    With `marks`, which says what is chosen for some nodes by name, it is equal for segments that give the
    same network: it leaves out names, hints for TensorFlow, and the shapes of the function's own arguments.
    """
    digest = hashlib.sha256()
    model, by_name = function.model, marks is None
    names = model.reachable_functions([function.name])
    for name in names:
        if name in model.templates:
            digest.update(model.templates[name].SerializeToString(deterministic=True))
            continue
        body = model.functions[name]
        nodes = (
            sorted(body, key=lambda node: node.name)
            if by_name
            else list(ancestors([*body.argument_nodes, *body.result_nodes]))
        )
        labels = {node: node.name if by_name else index for index, node in enumerate(nodes)}
        boundary = [labels[node] for node in (*body.argument_nodes, *body.result_nodes)]
        digest.update(repr((name if by_name and body is not function else "", boundary)).encode())
        for node in nodes:
            wiring = (
                [(labels[v.node], v.index) for v in node.inputs],
                [labels[each] for each in node.control_inputs],
            )
            digest.update(repr((labels[node], node.op, wiring, (marks or {}).get(node.name))).encode())
            for key, value in sorted(node.attrs.items()):
                if by_name or not key.startswith("_") or (node.op == ARG and body is not function):
                    description, content = _attribute(value if by_name else _without_names(value, names))
                    digest.update(repr((key, description, len(content))).encode())
                    digest.update(content)
    return digest.hexdigest()


def _without_names(value: Any, functions: list[str]) -> Any:
    if type(value) is tuple:
        return tuple(_without_names(each, functions) for each in value)
    is_known = type(value) is FunctionRef and value.name in functions
    return dataclasses.replace(value, name=str(functions.index(value.name))) if is_known else value


def _attribute(value: Any) -> tuple[str, bytes | memoryview]:
    if type(value) is Tensor and value.is_readable and value.dtype is not DType.STRING:
        return repr(value), value.array.flat[:1].tobytes() if value.is_splat else value.buffer()
    return "", encode_attr(value).SerializeToString(deterministic=True)
