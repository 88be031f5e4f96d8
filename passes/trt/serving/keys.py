"""The names under which plans and kernels are cached: digests of all that they depend on."""

import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from bindings import tensorrt
from passes.ir import DType, Function, Tensor
from passes.ir.attrs import encode_attr
from passes.trt.serving.disk import FORMAT_VERSION
from passes.trt.settings import Profile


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


@functools.cache
def _source_digest() -> str:
    """A fix to a converter or a pass must not leave its old plans in use, released or not."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def plan_name(segment: str, settings: object, profile: Profile, gpu: str) -> str:
    where = gpu if tensorrt.plans_are_gpu_specific() else None
    return _name("plan", segment, repr(settings), profile, where, _source_digest())


def kernels_name(plan: Any, gpu: str) -> str:
    return _name("kernels", hashlib.sha256(plan).hexdigest(), gpu)


def _name(kind: str, *parts: object) -> str:
    text = json.dumps([FORMAT_VERSION, tensorrt.version(), *parts])
    return f"{hashlib.sha256(text.encode()).hexdigest()}.{kind}"
