"""Keeping Grappler from seeing a pattern."""

from collections.abc import Sequence

from passes.ir import Node, Value
from passes.ir.semantics import BARRIER
from passes.manager import Builder


def separate(reader: Node, value: Value) -> bool:
    """Put a barrier on the edge from the value to its reader."""
    barrier = Builder(reader).op("Snapshot", value, **{BARRIER: True})
    reader.set_input(list(reader.inputs).index(value), barrier)
    return True


def hide_shape(value: Value, readers: Sequence[Node]) -> bool:
    """Give the readers the value with sizes that Grappler cannot connect with those it has inferred."""
    build = Builder(readers[0])
    sizes = build.op("Snapshot", build.op("Shape", value), **{BARRIER: True})
    hidden = build.op("Reshape", value, sizes, **{BARRIER: True})
    for reader in readers:
        for index in [at for at, each in enumerate(reader.inputs) if each is value]:
            reader.set_input(index, hidden)
    return True


def is_barrier(node: Node) -> bool:
    return BARRIER in node.attrs
