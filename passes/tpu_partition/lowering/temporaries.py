"""Keeping temporary variables apart under every loader.

They are anonymous, so that each run makes its own. But `tf.saved_model.load` adds a suffix to every shared
name, which would make one lasting variable of them all. So each also gets a container of its own, and a
function that leads to one gets a copy for each caller. A lock would not do: optimizers drop the edges that
make it wait for a function's arguments, and then calls deadlock.
"""

from passes.ir import Function, Graph, Model, Node
from passes.ir.calls import redirect
from passes.ir.copying import copy_function
from passes.ir.library import has_own_state
from passes.tpu_partition.edits import refusal

# Marks a temporary variable until it has a container of its own.
CONTAINER = "graphpass"


def separate_temporaries(model: Model) -> None:
    holders = _functions_leading_to_temporaries(model)
    callers = model.callers() if holders else {}
    # Callers go first, since their copies call too.
    for function in reversed(holders):
        for caller in list(dict.fromkeys(callers[function.name]))[1:]:
            copy = _copy_for(caller, function)
            for node in copy:
                for name in node.callees:
                    callers[name].append(node)
    for graph in model.graphs:
        for node in _temporaries(graph):
            node.set_attr("container", f"{CONTAINER}/{graph.name}/{node.name}")


def _temporaries(graph: Graph) -> list[Node]:
    return [node for node in graph.find("VarHandleOp") if node.attr("container") == CONTAINER]


def _functions_leading_to_temporaries(model: Model) -> list[Function]:
    """Each comes after those that it calls."""
    found: dict[str, Function] = {}
    for name in model.reachable_functions(model.functions):
        function = model.functions.get(name)
        if function and (_temporaries(function) or not found.keys().isdisjoint(model.callees_of(name))):
            found[name] = function
    return list(found.values())


def _copy_for(caller: Node, function: Function) -> Function:
    if stateful := next(filter(has_own_state, function), None):
        raise refusal(
            stateful, "several callers share its state, yet each needs temporary variables of its own"
        )
    copy = copy_function(function, function.model)
    redirect(caller, function.name, copy.name)
    return copy
