"""Copying and trimming whole graphs."""

import copy
from collections.abc import Collection, Iterable

from passes.ir import Function, Graph, Model, Node
from passes.ir.node import FED


def ancestors(roots: Iterable[Node], *, through_feeds: bool = True) -> dict[Node, None]:
    """The nodes and all that they wait for, as an ordered set."""
    found = dict.fromkeys(roots)
    pending = list(found)
    for node in pending:
        if through_feeds or node.op != FED:
            fresh = [source for source in dict.fromkeys(node.predecessors) if source not in found]
            found.update(dict.fromkeys(fresh))
            pending += fresh
    return found


def keep_only(graph: Graph, kept: Collection[Node]) -> None:
    graph.remove(*[node for node in graph if node not in kept])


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


def copy_function(function: Function, model: Model) -> Function:
    """A copy in `model`, under the same name if that is free."""
    twin = model.add_function(function.name)
    twin.attrs, twin.extra = dict(function.attrs), function.extra
    copies = twin.copy_nodes([node for node in function if node is not function.control_ret], {})
    twin.argument_nodes = [copies[node] for node in function.argument_nodes]
    twin.result_nodes = [copies[node] for node in function.result_nodes]
    twin.control_ret.connect((), [copies[node] for node in function.control_ret.control_inputs])
    return twin


def copy_model(model: Model) -> Model:
    """A copy that shares only tensors with the original."""
    twin, graph = Model(), model.graph
    twin.header.CopyFrom(model.header)
    twin.templates = dict(model.templates)
    for function in model.functions.values():
        copy_function(function, twin)
    twin.graph.copy_nodes(list(graph), {})
    twin.graph.set_interface(graph.inputs, graph.outputs, graph.targets)
    twin.signatures, twin.endpoints = copy.deepcopy(model.signatures), copy.deepcopy(model.endpoints)
    twin.variables, twin.attachments = dict(model.variables), dict(model.attachments)
    twin.origin = copy.copy(model.origin)
    return twin
