"""Which functions a graph names, and what of a function must stay as it is."""

from collections.abc import Iterable

from passes.ir.attrs import FunctionRef
from passes.ir.function import Function
from passes.ir.graph import Graph
from passes.ir.model import Model
from passes.ir.node import Node
from passes.ir.semantics import ARG, CALL, CONTROL_RET, RETVAL, has_effects, is_known_by_name, is_protected

# Functions that share this attribute's value are versions of one another, chosen by device at run time.
IMPLEMENTS = "api_implements"
# They mark the call of a segment, before and after its engine is built.
SEGMENT_ATTR, ENGINE_ATTR = "_graphpass_segment", "_graphpass_engine"
# Stateful, yet nothing can tell that they did not run.
_HARMLESS_IF_UNREAD = frozenset({"VarHandleOp", "ReadVariableOp"})


def is_marked(node: Node) -> bool:
    """Whether it is a call that stands for an engine, whose function must stay as it is called."""
    return any(key.startswith("_graphpass_") for key in node.attrs)


def is_seeded(node: Node) -> bool:
    return bool(node.attrs.get("seed") or node.attrs.get("seed2"))


def has_own_state(node: Node) -> bool:
    """Whether a copy of the node would not share its state."""
    return is_seeded(node) or (node.op not in (ARG, RETVAL, CONTROL_RET) and is_known_by_name(node))


def function_in(node: Node, reference: object) -> Function | None:
    """The function that an attribute's value names, unless it is missing or a template."""
    return node.graph.model.functions.get(reference.name) if isinstance(reference, FunctionRef) else None


def called_function(node: Node) -> Function | None:
    """The function of a plain call, provided that the node fits its arguments and results."""
    if node.op in CALL:
        function = function_in(node, node.attrs.get("f"))
    else:
        function = node.graph.model.functions.get(node.op) if node.definition is None else None
    if function is None:
        return None
    sides = ((node.inputs, function.arguments), (node.outputs, function.results))
    fits = all(
        len(ours) == len(theirs)
        and all(a.dtype is b.dtype or not (a.dtype and b.dtype) for a, b in zip(ours, theirs))
        for ours, theirs in sides
    )
    return function if fits else None


def must_run(node: Node) -> bool:
    return (has_effects(node) and node.op not in _HARMLESS_IF_UNREAD) or is_protected(node)


def nodes_that_must_run(function: Function) -> list[Node]:
    """The control outputs, and the nodes with effects, which TensorFlow runs although nothing reads them."""
    return list(dict.fromkeys([*function.control_ret.control_inputs, *filter(must_run, function)]))


def functions_named_in(graph: Graph) -> list[str]:
    """Also those that an unknown op names in a string."""
    model = graph.model
    names: list[str] = []
    for node in graph:
        names += node.callees
        if node.definition is None:
            texts = [
                item.decode(errors="backslashreplace") for item in node.attrs.values() if type(item) is bytes
            ]
            names += [text for text in texts if text in model.functions or text in model.templates]
    return names


def functions_known_outside(model: Model) -> set[str]:
    """Those whose names, arguments and results are relied on by more than the nodes that call them."""
    library = model.header.library
    names = set(model.endpoints)
    names.update(name for entry in library.gradient for name in (entry.function_name, entry.gradient_func))
    names.update(entry.gradient_func for entry in library.registered_gradients)
    names.update(name for template in model.templates for name in model.callees_of(template))
    for name, function in model.functions.items():
        if IMPLEMENTS in function.attrs or "_implements" in function.attrs:
            names.add(name)
        names.update(item.name for item in function.attrs.values() if isinstance(item, FunctionRef))
    return names


def used_functions(model: Model) -> list[str]:
    """What the main graph and the endpoints call, at any depth, each after its callees."""
    return model.reachable_functions([*model.endpoints, *(n for node in model.graph for n in node.callees)])


def drop_functions(model: Model, names: Iterable[str]) -> None:
    """Remove those of the functions that no other part of the model names."""
    doomed = set(names).intersection([*model.functions, *model.templates]).difference(used_functions(model))
    others = [name for name in (*model.functions, *model.templates) if name not in doomed]
    doomed.difference_update(model.reachable_functions(others) if doomed else ())
    for name in sorted(doomed):
        model.remove_function(name)
    gradients = model.header.library.gradient
    for position in reversed(range(len(gradients))):
        if not doomed.isdisjoint((gradients[position].function_name, gradients[position].gradient_func)):
            del gradients[position]
