"""Nodes that hand their inputs to functions, and edits to what they hand over."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from passes.ir import DType, Function, FunctionRef, Node, ShapeAttr, Value
from passes.ir.library import IMPLEMENTS
from passes.ir.semantics import CALL, CASE, FUNCTIONAL, IF, WHILE, is_protected

# TensorFlow swaps functions that implement one interface, so their signatures must stay alike.
INTERFACE_ATTRS = (IMPLEMENTS, "api_preferred_device")
_READ_ONLY = "_read_only_resource_inputs"
_LOOP_SHAPES = ("output_shapes", "_output_shapes")


def first_argument(node: Node) -> int:
    """The position of the input that becomes the functions' first argument."""
    return int(node.op in IF or node.op in CASE)


def called_functions(node: Node) -> list[Function]:
    """The functions of a call, If, Case or While, if their arguments may be changed; otherwise none."""
    functions = node.graph.model.functions
    if (node.op not in FUNCTIONAL and node.op not in functions) or is_protected(node):
        return []
    if node.op in WHILE and not (
        type(node.attrs.get("body")) is FunctionRef and len(node.inputs) == len(node.outputs)
    ):
        return []
    names = node.callees
    count = len(node.inputs) - first_argument(node)
    called = [functions[name] for name in names if name in functions]
    fit = all(len(each.argument_nodes) == count for each in called)
    return called if fit and len(called) == len(names) else []


def plain_callee(node: Node) -> Function | None:
    """The function that a call op names, or that is itself the node's op."""
    return node.graph.model.functions.get(node.attr("f").name if node.op in CALL else node.op)


def is_swappable(function: Function) -> bool:
    return IMPLEMENTS in function.attrs


def is_loop_body(node: Node, function: Function) -> bool:
    return node.op in WHILE and bool(node.attrs["body"].name == function.name)


def redirect(node: Node, old: str, new: str) -> None:
    """Make a node name another function of the same signature."""

    def renamed(value: Any) -> Any:
        is_named = type(value) is FunctionRef and value.name == old
        return dataclasses.replace(value, name=new) if is_named else value

    for key, value in list(node.attrs.items()):
        changed = tuple(map(renamed, value)) if type(value) is tuple else renamed(value)
        if changed is not value and changed != value:
            node.set_attr(key, changed)
    if node.op == old:
        node.op = new


def drop_inputs(node: Node, dropped: Collection[int]) -> None:
    """Take inputs off a calling node. A loop loses the same outputs, which nothing may read."""
    kept = [position for position in range(len(node.inputs)) if position not in dropped]
    attrs, outputs = dict(node.attrs), list(node.outputs)
    if _READ_ONLY in attrs:
        attrs[_READ_ONLY] = tuple(new for new, old in enumerate(kept) if old in attrs[_READ_ONLY])
    if node.op in WHILE:
        for key in _LOOP_SHAPES:
            if len(attrs.get(key, ())) == len(outputs):
                attrs[key] = tuple(attrs[key][position] for position in kept)
        if (count := attrs.get("_num_original_outputs")) is not None:
            attrs["_num_original_outputs"] = sum(position < count for position in kept)
        for new, old in enumerate(kept):
            for user, position in list(outputs[old].uses):
                user.set_input(position, outputs[new])
        outputs = [outputs[position] for position in kept]
        if kept != list(range(len(kept))):
            # Its old name would now mean other tensors.
            node.graph.rename(node, node.graph.unique_name(f"{node.name}/frozen"))
    _rewrite(node, [node.inputs[position] for position in kept], attrs, outputs)


def append_handles(node: Node, handles: Sequence[Value]) -> None:
    """Give a calling node more inputs: variables that its functions only read. A loop also yields them."""
    attrs, outputs, count = dict(node.attrs), list(node.outputs), len(node.inputs)
    attrs[_READ_ONLY] = (*attrs.get(_READ_ONLY, ()), *range(count, count + len(handles)))
    if node.op in WHILE:
        for key in _LOOP_SHAPES:
            if len(attrs.get(key, ())) == count:
                attrs[key] += (ShapeAttr(()),) * len(handles)
        outputs += handles
    _rewrite(node, [*node.inputs, *handles], attrs, outputs)


def _rewrite(node: Node, inputs: list[Value], attrs: dict[str, Any], outputs: list[Value]) -> None:
    if node.op in FUNCTIONAL:
        types: tuple[DType, ...] = attrs["T" if node.op in WHILE else "Tin"]
        # The outputs of an unknown op have no type of their own.
        declared = dict(zip(node.inputs[first_argument(node) :], types))
        attrs["T" if node.op in WHILE else "Tin"] = tuple(
            value.dtype or declared[value] for value in inputs[first_argument(node) :]
        )
    if not attrs.get(_READ_ONLY, True):
        del attrs[_READ_ONLY]
    node.graph.rewrite(node, node.op, inputs, attrs, [value.dtype for value in outputs])
