"""What TensorFlow runs of a model, once it has lowered the branches and loops to Switch and Merge.

It then prunes an unread result or operand of such a node, with the effects that only it waits for. A graph
built without `tf.function` may have no other edge to them. With Grappler off, TensorFlow 2 runs them after
all, so a rewrite gives the same results in both cases only if it leaves these nodes as they are.
"""

from collections.abc import Container, Iterator

from passes.ir.calls import called_functions, first_argument, is_loop_body
from passes.ir.function import Function
from passes.ir.graph import Graph
from passes.ir.library import must_run, nodes_that_must_run
from passes.ir.model import Model
from passes.ir.node import Node, Value
from passes.ir.semantics import ARG, RETVAL, WHILE, ends_with_all_results, is_lowered
from passes.ir.traversal import reachable


def roots_of(graph: Graph) -> list[Node]:
    return [node for node in graph if node.is_pinned or node.op == RETVAL]


def is_effect_or_check(node: Node) -> bool:
    return must_run(node) or node.op == "EnsureShape"


def pruned_effects(model: Model) -> list[Node]:
    """The effects and checks that would run, if TensorFlow did not lower the branches and loops."""
    if not any(is_lowered(node) for graph in model.graphs for node in graph):
        return []
    unlowered = reachable(_entries(model), lambda node: [*node.predecessors, *_run_by(node)])
    effects = [node for node in unlowered if is_effect_or_check(node)]
    left = left_by_pruning(model) if effects else ()
    return [node for node in effects if node not in left]


def left_by_pruning(model: Model) -> Container[Node | Value]:
    """What TensorFlow still runs, in any graph."""
    callers = model.callers()

    def needs(each: Node | Value) -> Iterator[Node | Value]:
        if isinstance(each, Value):
            yield each.node
            if is_lowered(each.node):
                functions = called_functions(each.node)
                yield from (result for one in functions for result in one.result_nodes[each.index :][:1])
                if each.node.op in WHILE:
                    # Not the condition's argument: other loops often share that function.
                    bodies = [one for one in functions if is_loop_body(each.node, one)]
                    yield from (body.argument_nodes[each.index] for body in bodies)
        elif each.op == ARG and isinstance(function := each.graph, Function):
            position = function.argument_nodes.index(each)
            for node in filter(called_functions, callers.get(function.name, ())):
                yield node.inputs[first_argument(node) + position]
                if node.op in WHILE:
                    yield node.outputs[position]
        elif is_lowered(each) and (functions := called_functions(each)):
            yield from each.inputs[: first_argument(each)]
            yield from _awaited_by(each)
            for one in functions:
                is_condition = each.op in WHILE and not is_loop_body(each, one)
                yield from roots_of(one) if is_condition else [one.control_ret]
        else:
            yield from each.inputs
            yield from _awaited_by(each)
            yield from _run_by(each)

    fetched = [value for node in roots_of(model.graph) for value in node.outputs]
    roots: list[Node | Value] = [*_entries(model), *fetched]
    return reachable(roots, needs)


def _entries(model: Model) -> list[Node]:
    endpoints = [model.functions[name] for name in model.endpoints if name in model.functions]
    return [*roots_of(model.graph), *(node for function in endpoints for node in _run_in(function))]


def _run_in(function: Function) -> list[Node]:
    return [*roots_of(function), *nodes_that_must_run(function)]


def _run_by(node: Node) -> list[Node]:
    functions = node.graph.model.functions
    return [each for name in node.callees if name in functions for each in _run_in(functions[name])]


def _awaited_by(node: Node) -> Iterator[Node | Value]:
    for source in node.control_inputs:
        yield source
        if ends_with_all_results(source):
            yield from source.outputs
