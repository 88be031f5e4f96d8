"""Checks around each pass from outside graphpass. The built-in passes skip them, for speed."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from passes.ir import GraphpassError, Model, Node, Value
from passes.ir.buffers import overwriter
from passes.ir.check import node_problems
from passes.ir.errors import suggestion
from passes.ir.guards import forget_guards
from passes.ir.opdefs import op_names
from passes.ir.semantics import NEXT_ITERATION
from passes.ir.shape import contradicts
from passes.ir.text import format_type
from passes.ir.traversal import ancestors
from passes.manager.context import Context
from passes.ops import traits
from passes.ops.inference import infer_node, infer_shapes


@contextlib.contextmanager
def safeguarded(model: Model, context: Context) -> Iterator[None]:
    """Vet each `Graph.replace`, and afterwards record the assignments to nodes' fields as edits.

    Comparing afterwards keeps those fields plain slots, which the passes read millions of times.
    """
    before = [
        (node, node.written_op, node.name, node.device, node.inputs)
        for graph in model.graphs
        for node in graph
    ]
    outer, model.vet_replacement = model.vet_replacement, _ReplacementCheck(model, context)
    try:
        yield
    finally:
        model.vet_replacement = outer
    for node, op, name, device, inputs in before:
        if node.is_removed:
            continue
        if node.name != name and not (node.name in node.graph and node.graph.node(node.name) is node):
            raise GraphpassError(f"it assigned to the name of node {name!r}: use graph.rename(node, name)")
        if node.written_op != op:
            # `Graph.rewrite` makes a new list, and is the way to a custom op of any name.
            _record_new_op(node, op, may_be_misspelt=node.inputs is inputs)
        elif node.device != device:
            node.graph.touch(node)


def _record_new_op(node: Node, old: str, may_be_misspelt: bool) -> None:
    problem = next(node_problems(node), None)
    is_unknown = node.definition is None and not node.callees
    if may_be_misspelt and is_unknown and (near := suggestion(node.op, op_names(), 0.85)):
        problem = f"there is no such op.{near}"
    if problem is not None:
        raise GraphpassError(
            f"it changed the op of node {node.name!r} from {old} to {node.op}, but {problem} "
            "(build.op and graph.replace set the attributes and types too)"
        )
    for value in node.outputs if node.definition is not None else ():
        value.port = None
    forget_guards(node)
    node.graph.touch(node)


class _ReplacementCheck:
    def __init__(self, model: Model, context: Context) -> None:
        self._model, self._context = model, context

    @functools.cached_property
    def _overwriter(self) -> Node | None:
        return overwriter(self._model)

    def __call__(self, node: Node, values: Sequence[Value | None]) -> bool:
        pairs = [(old, new) for old, new in zip(node.outputs, values) if new is not None]
        for old, new in pairs:
            _check_shapes(old, new)
        is_copy = node.op in traits.ELEMENTWISE and node.op != "Identity"
        if is_copy and any(new in node.inputs for _, new in pairs) and self._overwriter is not None:
            self._context.note(
                f"{node.op} stays as a copy of its input, since {self._overwriter.name!r} overwrites a tensor"
            )
            return False
        return True


def _check_shapes(old: Value, new: Value) -> None:
    if old.node.graph.inferred_version < 0:
        infer_shapes(old.node.graph)
    stale = ancestors([new.node], stop_at=lambda node: not node.is_stale or node.op in NEXT_ITERATION)
    for node in reversed(stale):
        if not any(value.node.is_stale for value in node.inputs):
            infer_node(node)
    if contradicts(old.shape, new.shape):
        # Either may be out of date.
        infer_shapes(old.node.graph)
        if contradicts(old.shape, new.shape):
            raise GraphpassError(
                f"{old.name} is {format_type(old)}, but its replacement is {format_type(new)}"
            )
