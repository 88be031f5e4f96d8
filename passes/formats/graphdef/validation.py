"""Rejecting, on loading, graphs that parse but cannot run."""

from collections.abc import Mapping
from typing import Any

from passes.ir import DType, FunctionRef, GraphpassError, Model, Node, ShapeAttr, Tensor
from passes.ir.opdefs import HINT_TYPES, OpDef

MAX_CONSTANT_BYTES = 64 * 2**30

_ATTR_TYPES: dict[str, Any] = {
    "string": str,
    "int": int,
    "float": float,
    "bool": bool,
    "type": DType,
    "shape": ShapeAttr,
    "tensor": Tensor,
    "func": FunctionRef,
}


def validate(model: Model) -> None:
    for graph in model.graphs:
        for node in graph:
            if problem := _problem(node):
                where = f" of function {graph.name!r}" if graph.name else ""
                raise GraphpassError(f"node {node.name!r} ({node.op}){where} {problem}")
    for function in model.functions.values():
        if problem := _mistyped(function.attrs, {}):
            raise GraphpassError(f"function {function.name!r} {problem}")
    names = [*model.functions, *model.templates]
    place = {name: position for position, name in enumerate(model.reachable_functions(names))}
    for name, position in place.items():
        for callee in model.callees_of(name):
            if place.get(callee, -1) >= position:
                through = "" if callee == name else f" through {callee!r}"
                raise GraphpassError(f"function {name!r} is recursive: it calls itself{through}")


def _problem(node: Node) -> str:
    definition, attrs = None if node.op.startswith("_") else node.definition, node.attrs
    if problem := _mistyped(attrs, definition.attr_types if definition else {}):
        return problem
    if definition is None:
        return ""
    if not definition.required.issubset(attrs):
        return f"lacks the attribute {min(definition.required.difference(attrs))!r}"
    for key, minimum in definition.minimums.items():
        if attrs.get(key, minimum) < minimum:
            return f"has {key}={attrs[key]}, which must be at least {minimum}"
    if (count := _input_count(definition, node)) != len(node.inputs):
        return f"has {len(node.inputs)} inputs, not {count}"
    return ""


def _mistyped(attrs: Mapping[str, Any], declared: Mapping[str, str]) -> str:
    for key, value in attrs.items():
        if (kind := declared.get(key) or HINT_TYPES.get(key)) is None:
            continue
        if not _is_of_kind(value, kind):
            return f"has an attribute {key!r} that is not of type {kind}"
        if type(value) is Tensor:
            if min(value.shape, default=0) < 0:
                return f"holds a constant of the impossible shape {list(value.shape)}"
            if value.nbytes > MAX_CONSTANT_BYTES:
                return f"claims a constant of {value.nbytes:,} bytes, over the limit of 64 GiB"
    return ""


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind in _ATTR_TYPES:
        return type(value) is _ATTR_TYPES[kind]
    return type(value) is tuple and (not value or type(value[0]) is _ATTR_TYPES[kind[len("list(") : -1]])


def _input_count(definition: OpDef, node: Node) -> int:
    count = 0
    for arg in definition.inputs:
        if arg.type_list_attr:
            count += len(node.attr(arg.type_list_attr))
        else:
            count += node.attr(arg.number_attr) if arg.number_attr else 1
    return count
