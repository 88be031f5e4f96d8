"""Keep one of several equal functions."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

from passes.core.cse import attribute_key
from passes.ir import Function, FunctionRef, Model, Node
from passes.ir.calls import redirect
from passes.ir.library import functions_known_outside, has_own_state, is_marked
from passes.ir.semantics import ARG, FUNCTIONAL, RETVAL, is_protected
from passes.manager import Context, register_pass

_LABELS = frozenset({"_original_func_name", "_construction_context", "_user_specified_name"})


@register_pass("merge-functions")
def merge_functions(model: Model, context: Context) -> None:
    """Make the callers of functions that differ only in names share one of them.

    Functions stay apart if they hold state of their own, such as a seeded random generator, or if they
    are known outside the graph or belong to an engine or a TPU cluster.

    Example: the forward and the backward loop of a bidirectional LSTM come to share their condition.
    """
    outlines = {name: _outline(function) for name, function in model.functions.items()}
    counts = Counter(outlines.values())
    if len(counts) == len(outlines):
        return
    callers, fixed = model.callers(), functions_known_outside(model)
    stateful: set[str] = set()
    # A key is as large as its function, so only its hash is kept.
    kept: dict[int, list[str]] = {}
    # Callees go first, so that their callers have become equal by the time they are compared.
    for name in model.reachable_functions(model.functions):
        if name not in outlines:
            continue
        function = model.functions[name]
        if any(map(has_own_state, function)) or not stateful.isdisjoint(model.callees_of(name)):
            stateful.add(name)
        elif counts[outlines[name]] > 1 and name not in fixed and all(map(_can_redirect, callers[name])):
            alike = kept.setdefault(hash(key := _key(function)), [])
            twin = next((other for other in alike if _key(model.functions[other]) == key), None)
            if twin is None:
                alike.append(name)
            else:
                for node in callers[name]:
                    redirect(node, name, twin)
                model.remove_function(name)
                context.fired("duplicate_function", name)


def _outline(function: Function) -> Hashable:
    return len(function), len(function.result_nodes), tuple(value.dtype for value in function.arguments)


def _can_redirect(node: Node) -> bool:
    if node.op not in FUNCTIONAL or is_marked(node) or is_protected(node):
        return False
    return not any(isinstance(value, FunctionRef) and value.attrs for value in node.attrs.values())


def _key(function: Function) -> Hashable:
    nodes = [node for node in function.sorted_nodes() if node.op not in (ARG, RETVAL)]
    nodes = [*function.argument_nodes, *nodes, *function.result_nodes]
    number = {node: position for position, node in enumerate(nodes)}

    def described(node: Node) -> Hashable:
        if node.op == ARG:
            attrs: Hashable = _unlabelled(node.attrs), node.extra
        else:
            attrs = None if node.op == RETVAL else attribute_key(node)
        inputs = tuple((number[value.node], value.index, value.port) for value in node.inputs)
        return node.op, node.device, attrs, inputs, frozenset(number[each] for each in node.control_inputs)

    return _unlabelled(function.attrs), tuple(map(described, nodes))


def _unlabelled(attrs: Any) -> Hashable:
    return frozenset(item for item in attrs.items() if item[0] not in _LABELS)
