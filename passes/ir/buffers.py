"""Graphs in which a tensor can change after it has been computed.

There, a copy is not the same as its source: dropping `x * 1` would let a later write show through.
"""

from passes.ir.model import Model
from passes.ir.node import Node
from passes.ir.semantics import IN_PLACE

_REFERENCE_VARIABLES = ("Variable", "VariableV2", "TemporaryVariable")


def updates_in_place(model: Model) -> bool:
    """Whether an op overwrites its operand, which then must be neither shared nor made a constant."""
    return any(graph.find(*IN_PLACE) for graph in model.graphs)


def overwriter(model: Model) -> Node | None:
    """An op that writes to memory which an earlier result may share.

    Reading a reference variable makes no copy. A resource variable is copied before it is written.
    """
    found = [node for graph in model.graphs for node in graph.find(*IN_PLACE, *_REFERENCE_VARIABLES)]
    if in_place := [node for node in found if node.op in IN_PLACE]:
        return in_place[0]
    sides = [_readers_and_writers(variable) for variable in found]
    # One variable's initializer often reads another. Two searches rule most of those out in linear time.
    later = _following([reader for readers, _ in sides for reader in readers])
    sides = [(readers, writers) for readers, writers in sides if not later.isdisjoint(writers)]
    later = _following([reader for readers, _ in sides for reader in readers])
    return next((writer for _, writers in sides for writer in writers if writer in later), None)


def _readers_and_writers(variable: Node) -> tuple[list[Node], list[Node]]:
    readers, writers = list[Node](), list[Node]()
    references, seen = [variable.output], {variable}
    for reference in references:
        for user, position in reference.uses:
            declared = user.definition.inputs if user.definition else ()
            if not (declared and declared[min(position, len(declared) - 1)].is_ref):
                readers.append(user)
            elif user not in seen:
                seen.add(user)
                references += [value for value in user.outputs if value.is_ref]
                if not user.op.startswith(("Ref", "IsVariableInitialized")):
                    writers.append(user)
    return readers, writers


def _following(nodes: list[Node]) -> set[Node]:
    found, pending = set[Node](), list(nodes)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += node.successors
    return found
