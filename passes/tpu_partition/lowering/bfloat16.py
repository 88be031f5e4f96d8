"""Computing in float32 what a model computes in bfloat16."""

import re

import numpy as np

from passes.ir import DType, Function, Graph, Model, Node, Tensor, Value, is_pure
from passes.ir.semantics import ARG, CONTROL_FLOW, FUNCTIONAL, PLACEHOLDER, RETVAL
from passes.tpu_partition.edits import hand_on

_NARROW, _WIDE = DType.BFLOAT16, DType.FLOAT32
# What these yield depends on how the type is laid out in bytes.
_BYTEWISE = frozenset(
    {"Bitcast", "DecodeRaw", "DecodePaddedRaw", "Fingerprint", "ParseTensor", "SerializeTensor"}
)
_ALWAYS_WIDENED = re.compile(r"(Empty)?TensorList|Random(Uniform|StandardNormal)$|TruncatedNormal$")


def widen_bfloat16(model: Model) -> int:
    """Returns how many nodes changed. Inputs, outputs, variables and endpoints keep their types."""
    fixed, count = _fixed_functions(model), 0
    for graph in model.graphs:
        for node in graph:
            if node.is_pinned and node.op != "Identity" and _can_widen(node, fixed) and _yields_narrow(node):
                _move_work_off(node)
        narrow_uses = [
            use for node in graph for value in node.outputs if value.dtype is _NARROW for use in value.uses
        ]
        widened = [
            node
            for node in graph
            if _mentions_narrow(node)
            and _can_widen(node, fixed)
            and not (node.is_pinned and _yields_narrow(node))
        ]
        for node in widened:
            _widen(node)
        _add_casts(graph, narrow_uses, set(widened))
        for node in widened:
            if node.op == "Cast" and node.inputs[0].dtype is node.output.dtype:
                hand_on(node, node.inputs[:1])
        count += len(widened)
    return count


def _fixed_functions(model: Model) -> set[str]:
    """The functions whose arguments and results must keep their types."""
    calls = [node for graph in model.graphs for node in graph if node.callees]
    fixed = {*model.endpoints, *model.templates}
    fixed.update(name for template in model.templates for name in model.callees_of(template))
    fixed.update(name for node in calls if node.op not in FUNCTIONAL for name in node.callees)
    size = -1
    while size != len(fixed):
        size = len(fixed)
        # The functions of one loop or conditional share their types.
        for node in calls:
            if not fixed.isdisjoint(node.callees):
                fixed.update(node.callees)
    return fixed


def _can_widen(node: Node, fixed: set[str]) -> bool:
    if node.op in (ARG, RETVAL):
        return isinstance(node.graph, Function) and node.graph.name not in fixed
    if node.callees:
        return fixed.isdisjoint(node.callees)
    if node.op in CONTROL_FLOW or _ALWAYS_WIDENED.match(node.op):
        return not any(value.is_ref for value in (*node.inputs, *node.outputs))
    is_opaque = any(value.dtype is DType.VARIANT for value in (*node.inputs, *node.outputs))
    return is_pure(node) and not is_opaque and node.op not in _BYTEWISE | PLACEHOLDER


def _yields_narrow(node: Node) -> bool:
    return any(value.dtype is _NARROW for value in node.outputs)


def _mentions_narrow(node: Node) -> bool:
    return any(
        v is _NARROW or (type(v) is tuple and any(x is _NARROW for x in v)) for v in node.attrs.values()
    )


def _move_work_off(node: Node) -> None:
    """Leave only the name, which must go on meaning a bfloat16 tensor."""
    twin = node.graph.add(
        node.op, node.inputs, node.attrs, name=f"{node.name}/float32", control_inputs=node.control_inputs
    )
    for old, new in zip(node.outputs, twin.outputs):
        for user, position in list(old.uses):
            user.set_input(position, new)
    hand_on(node, twin.outputs)


def _widen(node: Node) -> None:
    for key, value in list(node.attrs.items()):
        if value is _NARROW:
            node.set_attr(key, _WIDE)
        elif type(value) is tuple:
            node.set_attr(key, [_WIDE if item is _NARROW else item for item in value])
        elif type(value) is Tensor and value.dtype is _NARROW:
            array = value.array.flat[:1].reshape(()) if value.is_splat else value.array
            node.set_attr(key, Tensor.of(np.broadcast_to(array.astype(np.float32), value.shape)))
    # Its full type, if it has one, names the old type.
    node.extra = b""
    for value in node.outputs:
        if value.dtype is _NARROW:
            value.dtype = _WIDE


def _add_casts(graph: Graph, uses: list[tuple[Node, int]], widened: set[Node]) -> None:
    casts: dict[Value, Value] = {}
    for user, position in uses:
        value, wanted = user.inputs[position], _WIDE if user in widened else _NARROW
        if value.dtype is not wanted:
            if value not in casts:
                casts[value] = graph.add(
                    "Cast", [value], {"DstT": wanted}, name=f"{value.node.name}/{wanted}"
                ).output
            user.set_input(position, casts[value])
