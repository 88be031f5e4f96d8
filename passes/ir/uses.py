"""Replacing every use of a value."""

from __future__ import annotations

from passes.ir.errors import GraphpassError
from passes.ir.interface import redirect_outputs
from passes.ir.node import Value
from passes.ir.replace import replace
from passes.ir.semantics import NEXT_ITERATION
from passes.ir.traversal import ancestors


def replace_uses(old: Value, new: Value) -> None:
    """See `Graph.replace_uses`."""
    graph, model = old.node.graph, old.node.graph.model
    if old is new:
        return
    if new.node.graph is not graph or new.node.is_removed or old.is_ref or new.is_ref:
        raise GraphpassError(f"{new.name} cannot replace {old.name}: both must be plain tensors of one graph")
    if old.dtype and new.dtype and old.dtype is not new.dtype:
        raise GraphpassError(f"{old.name} is {old.dtype}, but its replacement is {new.dtype}")
    upstream = ancestors([new.node], stop_at=lambda node: node is old.node or node.op in NEXT_ITERATION)
    uses = [use for use in old.uses if use[0] not in upstream]
    if graph is model.graph:
        model.endpoints_match_graph = False
        redirect_outputs(model, old, new)
    if not uses:
        return
    # Replacing a node in between hands on the effects, deadness and frame that the readers waited for.
    between = graph.add("Identity", [old], {"T": old.dtype or new.dtype}, name=f"{old.node.name}/replaced")
    for user, position in uses:
        user.set_input(position, between.output)
    name = new.node.name
    replace(between, [new])
    if new.node.name != name:
        graph.rename(new.node, name)
