"""A model as text for people: one line for each node, with types and shapes."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING, Any

from passes.ir.attrs import FunctionRef, RawAttr, ShapeAttr
from passes.ir.node import Node, Value
from passes.ir.semantics import ARG, CONTROL_RET, RETVAL
from passes.ir.shape import format_shape
from passes.ir.tensor import Tensor

if TYPE_CHECKING:
    from passes.ir.function import Function
    from passes.ir.graph import Graph
    from passes.ir.model import Model

_SHOWN_ELEMENTS, _SHOWN_CHARACTERS = 8, 80
# These repeat the types and shapes that a line shows anyway.
_REDUNDANT = frozenset({"T", "N", "Tin", "Tout", "dtype", "_output_shapes", "_user_specified_name"})


def model_lines(model: Model) -> list[str]:
    lines = [
        f"signature {_name(key)}({_keys(each.inputs)}) -> ({_keys(each.outputs)})"
        for key, each in model.signatures.items()
    ]
    lines += graph_lines(model.graph)
    return lines + [line for function in model.functions.values() for line in function_lines(function)]


def graph_lines(graph: Graph) -> list[str]:
    """Inputs first. A name scope that all nodes share is written once."""
    graph.update_shapes()
    nodes = [node for node in graph.sorted_nodes() if node.op not in (ARG, RETVAL, CONTROL_RET)]
    levels = zip(*(node.name.split("/")[:-1] for node in nodes))
    scope = "".join(f"{level[0]}/" for level in takewhile(lambda level: len(set(level)) == 1, levels))
    return [f"# in {_name(scope)}"] * bool(scope) + [_line(node, scope) for node in nodes]


def function_lines(function: Function) -> list[str]:
    body = graph_lines(function)
    arguments = ", ".join(f"{_name(value.node.name)}: {format_type(value)}" for value in function.arguments)
    results = ", ".join(_operands(function.results, function.control_ret, ""))
    return [f"function {_name(function.name)}({arguments}) -> ({results}):", *(f"  {line}" for line in body)]


def format_type(value: Value) -> str:
    """Such as `float32[?,3]`."""
    return f"{value.dtype}{format_shape(value.shape)}"


def format_attrs(node: Node) -> list[str]:
    """`name=value` for each attribute that is neither a default nor told by the types."""
    defaults = node.definition.defaults if node.definition else {}
    return [
        f"{_name(key)}={_shortened(_attr(value))}"
        for key, value in sorted(node.attrs.items())
        if key not in _REDUNDANT and (key not in defaults or defaults[key] != value)
    ]


def _line(node: Node, scope: str) -> str:
    parts = [*_operands(node.inputs, node, scope), *format_attrs(node)]
    types = ", ".join(map(format_type, node.outputs))
    call = f"{_name(node.written_op)}({', '.join(parts)})"
    line = f"{_name(node.name.removeprefix(scope))} = {call}{' : ' * bool(types)}{types}"
    return f"{line} on {_name(node.device)}" if node.device else line


def _operands(values: Any, node: Node, scope: str) -> list[str]:
    names = [value.name.removeprefix(scope).removesuffix(":0") for value in values]
    return [*map(_name, names), *(f"^{_name(each.name.removeprefix(scope))}" for each in node.control_inputs)]


def _keys(tensors: dict[str, str]) -> str:
    return ", ".join(f"{_name(key)}={_name(name.removesuffix(':0'))}" for key, name in tensors.items())


def _attr(value: Any) -> str:
    match value:
        case tuple():
            return f"[{','.join(map(_attr, value[:_SHOWN_CHARACTERS]))}]"
        case Tensor():
            is_shown = value.is_readable and value.size <= _SHOWN_ELEMENTS
            return repr(value.array.tolist()) if is_shown else f"<{value.size} elements>"
        case ShapeAttr():
            return format_shape(value.dims)
        case FunctionRef():
            return _name(value.name)
        case RawAttr():
            return f"<{len(value.serialized)} bytes>"
        case str() | bytes():
            return repr(value[:_SHOWN_CHARACTERS])
        case float():
            return f"{value:.7g}"
    return str(value)


def _shortened(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}..."


def _name(text: str) -> str:
    """A name from a file must not break the line or steer the terminal."""
    return text if text.isprintable() else ascii(text)
