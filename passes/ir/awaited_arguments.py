"""Which arguments of branches and loops are all that makes an effect or a check run.

TensorFlow lowers such a node to Switch and Merge, and then prunes an operand that no branch reads. A graph
built without `tf.function` has no other edge to the effect, so a rewrite must keep waiting for the argument.
"""

import functools
from collections.abc import Container, Iterator

from passes.ir.calls import called_functions, first_argument, is_loop_body
from passes.ir.function import Function
from passes.ir.graph import Graph
from passes.ir.guards import forget_guards, guard_of
from passes.ir.library import is_lowered, must_run, used_functions
from passes.ir.model import Model
from passes.ir.node import Node, Value
from passes.ir.semantics import ARG, RETVAL, WHILE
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
                    _mark(node, positions, needed())


def _roots(graph: Graph) -> list[Node]:
    return [node for node in graph if node.is_pinned or node.op == RETVAL]


def _besides_operands(node: Node) -> list[Node]:
    if not is_lowered(node):
        return node.predecessors
    return [*(value.node for value in node.inputs[: first_argument(node)]), *node.control_inputs]


def _after_exposed_effects(graph: Graph) -> dict[Node, None]:
    """The effects that the outputs reach only through operands of lowered nodes, and what follows them."""
    effects = [node for node in graph if must_run(node) or node.op == "EnsureShape"]
    if not (effects or graph._awaited):
        return {}
    certain = reachable(_roots(graph), _besides_operands)
    return descendants([*graph._awaited, *(node for node in effects if node not in certain)])


def left_by_pruning(model: Model) -> Container[Node | Value]:
    """What TensorFlow still runs, in any graph, once it has lowered the branches and loops."""
    callers = model.callers()

    def needs(each: Node | Value) -> Iterator[Node | Value]:
        if isinstance(each, Value):
            yield each.node
            if is_lowered(each.node):
                functions = called_functions(each.node)
                yield from (result for one in functions for result in one.result_nodes[each.index :][:1])
                if each.node.op in WHILE:
                    yield from (one.argument_nodes[each.index] for one in functions)
        elif each.op == ARG and isinstance(function := each.graph, Function):
            position = function.argument_nodes.index(each)
            for node in filter(called_functions, callers.get(function.name, ())):
                yield node.inputs[first_argument(node) + position]
                if node.op in WHILE:
                    yield node.outputs[position]
        elif is_lowered(each) and (functions := called_functions(each)):
            yield from each.inputs[: first_argument(each)]
            yield from each.control_inputs
            for one in functions:
                is_condition = each.op in WHILE and not is_loop_body(each, one)
                yield from _roots(one) if is_condition else [one.control_ret]
        else:
            yield from each.inputs
            yield from each.control_inputs
            for name in each.callees:
                yield from _roots(model.functions[name]) if name in model.functions else ()

    graphs = [model.graph, *(model.functions[name] for name in model.endpoints if name in model.functions)]
    roots: list[Node | Value] = [node for graph in graphs for node in _roots(graph)]
    roots += [value for node in _roots(model.graph) for value in node.outputs]
    return reachable(roots, needs)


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
