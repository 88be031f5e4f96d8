"""In-place edits. They keep a node's name, readers and control edges, and work on TPU nodes too."""

from collections.abc import Iterable, Sequence

from numpy.typing import ArrayLike

from passes.ir import GraphpassError, Node, Tensor, Value
from passes.tpu_partition.markers import place_of


def refusal(node: Node, reason: str) -> GraphpassError:
    return GraphpassError(f"cannot lower {place_of(node)}: {reason}")


def hand_on(node: Node, values: Sequence[Value]) -> None:
    """Make a node yield the given values."""
    node.graph.rewrite(node, "Identity" if len(values) == 1 else "IdentityN", values)


def make_constant(node: Node, value: ArrayLike) -> None:
    tensor = Tensor.of(value, node.output.dtype)
    node.graph.rewrite(node, "Const", (), {"value": tensor, "dtype": tensor.dtype})


def add_barrier(beside: Node, name: str, sources: Iterable[Node]) -> Node:
    """A NoOp that waits for the sources."""
    return beside.graph.add("NoOp", name=f"{beside.name}/{name}", control_inputs=sources)
