"""Keeping Grappler from seeing a pattern."""

from passes.ir import Node, Value
from passes.ir.semantics import BARRIER
from passes.manager import Builder


def separate(reader: Node, value: Value) -> bool:
    """Put a barrier on the edge from the value to its reader."""
    barrier = Builder(reader).op("Snapshot", value, **{BARRIER: True})
    reader.set_input(list(reader.inputs).index(value), barrier)
    return True
