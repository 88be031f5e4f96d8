"""Changing the arguments and results of functions together with the nodes that call them."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from passes.core.prune import prune_graph
from passes.ir import Function, Model, Node, Value
from passes.ir.calls import first_argument
from passes.ir.guards import guard_of
from passes.ir.library import (
    function_in,
    functions_known_outside,
    is_marked,
)
from passes.ir.pruning import pruned_effects
from passes.ir.replace import hand_over
from passes.ir.semantics import CALL, CASE, IF, WHILE, is_lowered, is_protected

# These hints count inputs or outputs, and TensorFlow manages without them.
_POSITIONAL_HINTS = ("_output_shapes", "_read_only_resource_inputs", "_num_original_outputs")


def functions_run_by(node: Node) -> list[Function] | None:
    """The functions of a call, If, Case or While (body first), if the node fits them all."""
    references: Sequence[object]
    if node.op in CALL:
        references = [node.attrs.get("f")]
    elif node.op in IF:
        references = [node.attrs.get("then_branch"), node.attrs.get("else_branch")]
    elif node.op in CASE:
        references = node.attrs.get("branches", ())
    elif node.op in WHILE:
        references = [node.attrs.get("body"), node.attrs.get("cond")]
    else:
        return None
    functions = [function for each in references if (function := function_in(node, each)) is not None]
    if not functions or len(functions) != len(references) or len(node.inputs) < first_argument(node):
        return None
    takes = all(len(each.argument_nodes) == len(arguments_of(node)) for each in functions)
    counts = [len(each.result_nodes) for each in functions]
    wanted = [len(node.inputs), 1] if node.op in WHILE else [len(node.outputs)] * len(functions)
    return functions if takes and counts == wanted and counts[0] == len(node.outputs) else None


def arguments_of(node: Node) -> Sequence[Value]:
    return node.inputs[first_argument(node) :]


def attrs_without_hints(node: Node) -> dict[str, Any]:
    return {key: value for key, value in node.attrs.items() if key not in _POSITIONAL_HINTS}


@dataclass
class CallSites:
    """Nodes that run the same functions in the same way, and that nothing else refers to."""

    nodes: list[Node]
    functions: list[Function]

    @property
    def is_loop(self) -> bool:
        return self.nodes[0].op in WHILE

    def remove_results(self, positions: set[int]) -> None:
        """Drop results that no caller uses, and what only they needed. A loop loses the whole variables."""
        for function in self.functions[:1] if self.is_loop else self.functions:
            for position in sorted(positions, reverse=True):
                function.remove_result(position)
            prune_graph(function)
        if self.is_loop:
            self._remove_from_functions(positions)
        self.nodes = [_narrowed(node, positions if self.is_loop else (), positions) for node in self.nodes]

    def remove_arguments(self, positions: set[int]) -> None:
        """Drop arguments that no function reads; not for loops."""
        self._remove_from_functions(positions)
        self.nodes = [_narrowed(node, positions, ()) for node in self.nodes]

    def _remove_from_functions(self, arguments: set[int]) -> None:
        for function in self.functions:
            for position in sorted(arguments, reverse=True):
                function.remove_argument(position)


def private_call_sites(model: Model) -> list[CallSites]:
    """Every set of functions whose interface is free to change, callers before callees."""
    if not model.functions:
        return []
    callers, fixed = model.callers(), functions_known_outside(model)
    found: dict[str, CallSites] = {}
    for name in reversed(model.reachable_functions(model.functions)):
        nodes = callers.get(name, [])
        functions = functions_run_by(nodes[0]) if nodes else None
        if functions is None or functions[0].name != name or len(set(functions)) != len(functions):
            continue
        if any(each.name in fixed or callers[each.name] != nodes for each in functions):
            continue
        if all(_is_like(node, nodes[0], functions) for node in nodes):
            found[name] = CallSites(nodes, functions)
    return list(found.values())


def may_skip_effects(model: Model) -> Callable[[Node], bool]:
    """Tells the branches and loops that must stay as they are, lest an effect run that TensorFlow prunes.

    Such effects are rare and can cross any number of functions, so one of them holds every lowered node.
    """
    has_any = functools.cache(lambda: bool(pruned_effects(model)))
    return lambda node: is_lowered(node) and has_any()


def _is_like(node: Node, first: Node, functions: list[Function]) -> bool:
    if is_protected(node) or is_marked(node) or node.graph in functions:
        return False
    return (node.op in WHILE) == (first.op in WHILE) and functions_run_by(node) == functions


def _narrowed(node: Node, arguments: Collection[int], results: Collection[int]) -> Node:
    graph, offset = node.graph, first_argument(node)
    inputs = [value for position, value in enumerate(node.inputs) if position - offset not in arguments]
    dropped = [node.inputs[position + offset] for position in sorted(arguments)]
    outputs = [value for value in node.outputs if value.index not in results]
    attrs = attrs_without_hints(node)
    for key, gone in (("Tin", arguments), ("T", results), ("Tout", results), ("output_shapes", results)):
        if key in attrs:
            attrs[key] = tuple(item for position, item in enumerate(attrs[key]) if position not in gone)
    for value in dropped:
        if guard_of(value.node).matters:
            node.add_control_input(graph.anchor(value))
    if not results:
        graph.rewrite(node, node.op, inputs, attrs)
        return node
    # The outputs move, so the old name would mean other tensors.
    name, controls = f"{node.name}/trimmed", node.control_inputs
    narrowed = graph.add(node.op, inputs, attrs, name=name, control_inputs=controls, device=node.device)
    hand_over(node, narrowed, zip(outputs, narrowed.outputs))
    return narrowed
