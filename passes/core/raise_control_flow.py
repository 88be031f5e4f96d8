"""TensorFlow 1's loops, conditionals and TensorArrays in functional form."""

from collections.abc import Iterable

from passes.core._control_flow.arrays import TensorArray, find_arrays
from passes.core._control_flow.conditionals import Conditional, find_conditionals
from passes.core._control_flow.loops import Loop, find_loops
from passes.core._control_flow.regions import CannotRaise
from passes.core.prune import prune_graph
from passes.ir import Graph, Model
from passes.ir.guards import refresh_guards
from passes.ir.semantics import MERGE
from passes.manager import Context, register_condition, register_pass
from passes.ops import infer_shapes

_OPS = MERGE | {"TensorArrayV3"}


@register_condition("has-v1-control-flow")
def has_v1_control_flow(model: Model) -> bool:
    return any(not _OPS.isdisjoint(graph.op_types()) for graph in model.graphs)


@register_pass("raise-control-flow")
def raise_control_flow(model: Model, context: Context) -> None:
    """Turn TensorFlow 1's loops, conditionals and TensorArrays into While, If and TensorLists.

    Those convert to TensorRT. A loop or a conditional stays if it uses a reference variable, if a tensor
    inside it is fed, or if a signature needs only part of it. A TensorArray stays if it has a gradient.
    A list, unlike a TensorArray, raises no error when an element is written or read twice.

    Example: `dynamic_rnn` becomes a StatelessWhile that reads one list and writes another.
    """
    for graph in model.graphs:
        if not _OPS.isdisjoint(graph.op_types()):
            _raise_arrays(graph, context)
            _raise_regions(graph, context)


def _raise_arrays(graph: Graph, context: Context) -> None:
    prune_graph(graph)
    infer_shapes(graph)
    # What is written to one array often follows from what is read from another.
    while sum(array.declare_element_shape() for array in find_arrays(graph)):
        infer_shapes(graph)
    _report(_attempt(find_arrays(graph), context), context)
    prune_graph(graph)


def _raise_regions(graph: Graph, context: Context) -> None:
    """From the inside out. The shapes that are inferred here, across all frames, serve every round."""
    refresh_guards(graph)
    infer_shapes(graph)
    while True:
        version = graph.version
        declined = _attempt(find_loops(graph), context) + _attempt(find_conditionals(graph), context)
        if graph.version == version:
            break
    _report(declined, context)
    prune_graph(graph)


def _attempt(
    candidates: Iterable[TensorArray | Loop | Conditional], context: Context
) -> list[tuple[str, str]]:
    """Raise each that can be. Returns the rule and the reason for the others."""
    declined = []
    for each in candidates:
        try:
            each.rewrite()
        except CannotRaise as obstacle:
            declined.append((each.rule, str(obstacle)))
        else:
            context.fired(each.rule, each.name)
    return declined


def _report(declined: list[tuple[str, str]], context: Context) -> None:
    for rule, reason in declined:
        context.declined(rule, reason)
