"""Telling segments apart by all that they compute."""

import hashlib
from typing import Any

from passes.ir import DType, Function, Tensor
from passes.ir.attrs import encode_attr


def segment_digest(function: Function) -> str:
    """Covers the ops, wiring, attributes and weights of a function and of all that it calls."""
    digest = hashlib.sha256()
    model = function.model
    for name in model.reachable_functions([function.name]):
        if name in model.templates:
            digest.update(model.templates[name].SerializeToString(deterministic=True))
            continue
        body = model.functions[name]
        boundary = [node.name for node in (*body.argument_nodes, *body.result_nodes)]
        digest.update(repr(("" if body is function else name, boundary)).encode())
        for node in sorted(body, key=lambda node: node.name):
            wiring = [value.name for value in node.inputs], [source.name for source in node.control_inputs]
            digest.update(repr((node.name, node.op, wiring)).encode())
            for key, value in sorted(node.attrs.items()):
                description, content = _attribute(value)
                digest.update(repr((key, description, len(content))).encode())
                digest.update(content)
    return digest.hexdigest()


def _attribute(value: Any) -> tuple[str, bytes | memoryview]:
    if type(value) is Tensor and value.is_readable and value.dtype is not DType.STRING:
        return repr(value), value.array.flat[:1].tobytes() if value.is_splat else value.buffer()
    return "", encode_attr(value).SerializeToString(deterministic=True)
