"""Delete the nodes and functions that nothing needs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from passes.ir import Function, Graph, Model, Node
from passes.ir.attrs import functions_named
from passes.ir.library import IMPLEMENTS, functions_named_in, nodes_that_must_run
from passes.ir.semantics import is_protected
from passes.manager import Context, register_pass


@register_pass("prune")
def prune(model: Model, context: Context) -> None:
    """Delete the nodes and functions that nothing needs.

    The main graph keeps its inputs and whatever its outputs, initializers and other targets wait for.
    A function keeps its arguments and every op with an effect. A TPU cluster stays whole. Functions
    stay if a kept node, a SavedModel's endpoint or the gradient of a kept op leads to them.

    Example: the optimizer and the summaries of a training graph go when only the logits are fetched.
    """
    prune_graph(model.graph)
    needed = _prune_needed_functions(model)
    for name in [name for name in (*model.functions, *model.templates) if name not in needed]:
        model.remove_function(name)
        context.fired("unused_function", name)
    library = model.header.library
    for entries in (library.gradient, library.registered_gradients):
        for position in reversed(range(len(entries))):
            entry = entries[position]
            if not needed.issuperset(
                [entry.gradient_func, getattr(entry, "function_name", entry.gradient_func)]
            ):
                del entries[position]


def prune_graph(graph: Graph) -> None:
    """Delete one graph's unneeded nodes. A main graph with no outputs or targets is left alone."""
    roots = [node for node in graph if node.is_pinned]
    if isinstance(graph, Function):
        roots += [*graph.argument_nodes, *graph.result_nodes]
    elif not (graph.outputs or graph.targets):
        return
    needed: set[Node] = set()
    with_predecessors(roots, needed)
    spare = [node for node in graph if node not in needed]
    if not spare:
        return
    if isinstance(graph, Function):
        with_predecessors(nodes_that_must_run(graph), needed)
    elif (on_tpu := [node for node in spare if is_protected(node)]) and any(map(is_protected, needed)):
        with_predecessors(on_tpu, needed)
    graph.remove(*[node for node in spare if node not in needed])


def with_predecessors(roots: Iterable[Node], found: set[Node]) -> list[Node]:
    """Add the roots and all that they wait for to `found`; returns those that are new to it."""
    stack, new = list(roots), []
    while stack:
        node = stack.pop()
        if node not in found:
            found.add(node)
            new.append(node)
            stack += node.predecessors
    return new


def _prune_needed_functions(model: Model) -> set[str]:
    """Each function is pruned as it is reached, so that only its surviving nodes lead further."""
    if not model.functions and not model.templates:
        return set()
    library = model.header.library
    gradients = {entry.function_name: entry.gradient_func for entry in library.gradient}
    custom = {
        entry.registered_op_type.encode(): entry.gradient_func for entry in library.registered_gradients
    }
    versions: dict[Any, list[str]] = defaultdict(list)
    for name, function in model.functions.items():
        if IMPLEMENTS in function.attrs:
            versions[function.attrs[IMPLEMENTS]].append(name)

    def named_in(graph: Graph) -> list[str]:
        overrides = [node.attrs.get("_gradient_op_type") for node in graph] if custom else []
        return functions_named_in(graph) + [custom[key] for key in overrides if key in custom]

    needed: set[str] = set()
    pending = [*named_in(model.graph), *model.endpoints]
    for name in pending:
        if name in needed:
            continue
        needed.add(name)
        if name in gradients:
            pending.append(gradients[name])
        if name in model.templates:
            pending += model.callees_of(name)
        elif name in model.functions:
            function = model.functions[name]
            prune_graph(function)
            pending += named_in(function) + functions_named(function.attrs.values())
            pending += versions.pop(function.attrs.get(IMPLEMENTS), [])
    return needed
