"""Compute equal things once."""

from collections.abc import Hashable
from typing import Any

from passes.ir import DType, Graph, Model, Node, is_pure
from passes.ir.buffers import updates_in_place
from passes.ir.replace import hand_over
from passes.ir.semantics import is_protected
from passes.manager import Context, register_pass

# Maximum and Minimum are missing: which of two zeros or NaNs they return depends on the order.
_COMMUTATIVE = frozenset(
    {
        "Add",
        "AddV2",
        "Mul",
        "Equal",
        "NotEqual",
        "LogicalAnd",
        "LogicalOr",
        "BitwiseAnd",
        "BitwiseOr",
        "BitwiseXor",
    }
)
_HINTS = frozenset({"_output_shapes", "_class", "_gradient_op_type"})


@register_pass("cse")
def cse(model: Model, context: Context) -> None:
    """Merge nodes that compute the same thing, and constants that hold the same bits.

    Two nodes merge only if they have no effects and agree in op, attributes, device, inputs and
    control inputs, so they also share a loop frame and a branch. Every fetched name survives.

    Example: `exp(x) + exp(x)` computes `exp(x)` once.
    """
    if updates_in_place(model):
        return
    for graph in model.graphs:
        _merge_duplicates(graph, context)


def _merge_duplicates(graph: Graph, context: Context) -> None:
    # Attributes are compared only between nodes that agree in everything else, which few do.
    first_by_edges: dict[Hashable, Node] = {}
    by_attrs: dict[Node, dict[Hashable, Node]] = {}
    for node in graph.sorted_nodes():
        first = first_by_edges.setdefault(_edges(node), node)
        if first is node or not _can_merge(node):
            continue
        if first not in by_attrs:
            by_attrs[first] = {attribute_key(first): first} if _can_merge(first) else {}
        twin = by_attrs[first].setdefault(attribute_key(node), node)
        name = node.name
        if twin is not node and _merge(node, twin):
            context.fired("duplicate_constant" if twin.op == "Const" else "common_subexpression", name)


def _edges(node: Node) -> Hashable:
    inputs: Hashable = tuple(node.inputs)
    if node.op in _COMMUTATIVE and len(node.inputs) == 2 and node.inputs[0].dtype is not DType.STRING:
        inputs = frozenset(node.inputs)
    elif node.op == "Const" and (tensor := node.output.tensor) is not None:
        inputs = tensor.dtype, tensor.shape
    return node.op, node.device, inputs, frozenset(node.control_inputs) if node.control_inputs else None


def attribute_key(node: Node) -> Hashable:
    """Equal for two nodes of one op if their attributes mean the same."""
    if node.op == "Const":
        # Decoding here lets the error for a damaged constant name its node.
        _ = node.output.constant
    definition = node.definition
    attrs = {**definition.defaults, **node.attrs} if definition and definition.defaults else node.attrs
    return frozenset([(key, _exact(value)) for key, value in attrs.items() if key not in _HINTS])


def _exact(value: Any) -> Hashable:
    """Python's equality would confuse 0.0 with -0.0."""
    if type(value) is tuple and value and type(value[0]) is float:
        return tuple([float(item).hex() for item in value])
    return value.hex() if type(value) is float else value


def _can_merge(node: Node) -> bool:
    if node.op == "Switch" or (node.op == "Enter" and node.attr("is_constant")):
        return not is_protected(node) and not any(value.is_ref for value in node.inputs)
    return is_pure(node)


def _merge(node: Node, twin: Node) -> bool:
    if node.is_pinned:
        # An Identity would have to carry the name, which saves nothing over these.
        is_cheap = node.op in ("Const", "Identity", "IdentityN") or not node.outputs
        return not is_cheap and node.graph.replace(node, twin.outputs)
    hand_over(node, twin, zip(node.outputs, twin.outputs))
    return True
