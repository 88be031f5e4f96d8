"""Which arguments of branches and loops are all that makes an effect or a check run.

TensorFlow lowers such a node to Switch and Merge, and then prunes an operand that no branch reads. A graph
built without `tf.function` has no other edge to the effect, so a rewrite must keep waiting for the argument.
"""

import functools
from collections.abc import Container

from passes.ir.calls import called_functions, first_argument, is_loop_body
from passes.ir.graph import Graph
from passes.ir.guards import forget_guards, guard_of
from passes.ir.library import used_functions
from passes.ir.model import Model
from passes.ir.node import Node, Value
from passes.ir.pruning import is_effect_or_check, left_by_pruning, roots_of
from passes.ir.semantics import is_lowered
from passes.ir.traversal import descendants, reachable


def mark_awaited_arguments(model: Model) -> None:
    """Gives each such argument the guard of an effect."""
    if not model.functions:
        return
    needed = functools.cache(lambda: left_by_pruning(model))
    callers_first = [model.functions.get(name) for name in reversed(used_functions(model))]
    for graph in (model.graph, *(each for each in callers_first if each is not None)):
        # What a plain call does with an awaited argument can be folded away just as well.
        callers = [node for node in graph if is_lowered(node) or (graph._awaited and node.callees)]
        if callers and (exposed := _after_exposed_effects(graph)):
            for node in callers:
                operands = node.inputs[first_argument(node) :]
                if positions := {at for at, value in enumerate(operands) if value.node in exposed}:
                    model._has_exposed_effects = True
                    _mark(node, positions, needed())


def _besides_operands(node: Node) -> list[Node]:
    if not is_lowered(node):
        return node.predecessors
    return [*(value.node for value in node.inputs[: first_argument(node)]), *node.control_inputs]


def _after_exposed_effects(graph: Graph) -> dict[Node, None]:
    """The effects that the outputs reach only through operands of lowered nodes, and what follows them."""
    effects = [node for node in graph if is_effect_or_check(node)]
    if not (effects or graph._awaited):
        return {}
    certain = reachable(roots_of(graph), _besides_operands)
    return descendants([*graph._awaited, *(node for node in effects if node not in certain)])


def _mark(node: Node, positions: set[int], needed: Container[Node | Value]) -> None:
    functions, done = called_functions(node), set[int]()
    while positions:
        for function in functions:
            for position in positions:
                if (argument := function.argument_nodes[position]) in needed:
                    function._awaited.add(argument)
                    forget_guards(argument)
        done |= positions
        # In a loop, one variable hands the effect on to another.
        bodies = [function for function in functions if is_loop_body(node, function)]
        results = [result for body in bodies for result in body.result_nodes]
        positions = {at for at, result in enumerate(results) if guard_of(result).effects} - done
