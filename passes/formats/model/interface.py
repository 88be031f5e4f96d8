"""Choosing the feeds, fetches and targets of a graph that has no signatures."""

from collections.abc import Collection, Iterable, Sequence

from passes.formats.graphdef.writer import written_order
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.formats.variables.uses import VARIABLE_OPS
from passes.ir import DType, Graph, GraphpassError, Model, Node, ShapeAttr, Signature, Value
from passes.ir.errors import suggestion
from passes.ir.guards import guard_of
from passes.ir.node import FED
from passes.ir.semantics import CONTROL_FLOW, PLACEHOLDER
from passes.ir.traversal import ancestors
from passes.ops import infer_shapes

_TABLE_INIT_OPS = ("InitializeTable", "LookupTableImport")
_CHECKPOINT_OPS = frozenset(
    {"Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints", "Restore", "RestoreSlice", "RestoreV2"}
)
_SOURCES = PLACEHOLDER | {"Const", *VARIABLE_OPS}
# Only their first output is a result; the others serve the gradient or name a branch.
_ONE_RESULT = ("FusedBatchNorm", "Merge", "RefMerge")


def choose_interface(
    model: Model,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
    is_stored: bool,
    known_inputs: Sequence[str] = (),
) -> None:
    """Pin the given or inferred inputs and outputs, and make them the model's one signature.

    An output may be an op without a result. Given inputs become placeholders where they can. Unless
    its state `is_stored` in a checkpoint, a graph also keeps its initializers and its other sink nodes.
    Inferred inputs include those of `known_inputs` that the outputs need.
    """
    graph = model.graph
    graph.set_interface(known_inputs if inputs is None else inputs, ())
    fed = [graph.value(name) for name in graph.inputs]
    if outputs is None:
        fetched, targets = _infer_outputs(list(graph), fed)
        targets = [] if is_stored else targets
    else:
        targets = [graph.node(name.removeprefix("^")) for name in outputs if _is_op(graph, name)]
        fetched = [graph.value(name) for name in outputs if not _is_op(graph, name)]
    _make_placeholders(graph, fed)
    roots = [value.node for value in fetched] + (targets if outputs is not None or not fetched else [])
    needed = ancestors(roots, through_feeds=False)
    if inputs is None:
        fed = [value for value in fed if value.node in needed] + _placeholders(graph, needed)
    targets += [] if is_stored else initializers(graph, needed)
    graph.set_interface([v.name for v in fed], [v.name for v in fetched], [node.name for node in targets])
    model.signatures = {DEFAULT_KEY: Signature(_keyed(fed), _keyed(fetched))}


def infer_interface(graph: Graph) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The inputs and outputs that would be inferred from the graph once it is written."""
    nodes = written_order(graph)
    fetched, targets = _infer_outputs(nodes, ())
    fed = _placeholders(nodes, ancestors([value.node for value in fetched] or targets))
    return tuple(value.name for value in fed), tuple(value.name for value in fetched)


def _placeholders(nodes: Iterable[Node], needed: Collection[Node]) -> list[Value]:
    return [node.output for node in nodes if node.op in ("Placeholder", "PlaceholderV2") and node in needed]


def initializers(graph: Graph, needed: Collection[Node]) -> list[Node]:
    """The ops that first fill the tables and variables among `needed`, and the ops that group them."""
    found: dict[Node, None] = {}
    seen, pending = set(needed), list(needed)
    for node in pending:
        if not (node.outputs and (node.output.dtype is DType.RESOURCE or node.output.is_ref)):
            continue
        for user in node.output.users:
            if _initializes(user, node):
                groups = [each for each in user.control_users if each.op == "NoOp"]
                groups += [each for group in groups for each in group.control_users if each.op == "NoOp"]
                new = [each for each in (user, *groups) if each not in found]
                found.update(dict.fromkeys(new))
                fresh = [each for each in ancestors(new) if each not in seen]
                seen.update(fresh)
                pending += fresh
    return list(found)


def _initializes(user: Node, state: Node) -> bool:
    if user.op.startswith(_TABLE_INIT_OPS):
        return not any(each.op in _CHECKPOINT_OPS for each in ancestors([user]))
    if user.op in ("Assign", "AssignVariableOp"):
        is_grouped = any(each.name.rpartition("/")[2].startswith("init") for each in user.control_users)
        return user.name == f"{state.name}/Assign" or is_grouped
    # TensorFlow 2 fills a table in a function that one op named NoOp or init_all_tables waits for.
    return "Table" in state.op and bool(user.callees) and any(not each.is_used for each in user.control_users)


def _keyed(values: Iterable[Value]) -> dict[str, str]:
    return {value.name if value.index else value.node.name: value.name for value in values}


def _is_op(graph: Graph, name: str) -> bool:
    if name.startswith("^"):
        return True
    if name not in graph or (node := graph.node(name)).outputs:
        return False
    return graph.output_types(node.written_op, node.attrs) is not None


def _infer_outputs(nodes: Sequence[Node], fed: Sequence[Value]) -> tuple[list[Value], list[Node]]:
    """The tensors that nothing reads, and the other sink nodes."""
    cut_off = {value.node for value in fed}
    sinks = [node for node in nodes if not node.successors and node not in cut_off]
    # If any Exit of a loop is read, its unread ones are only counters.
    read_loops = {_loop_of(node) for node in nodes if node.op == "Exit" and node.successors}
    results = [n for n in sinks if _is_result(n) and not (n.op == "Exit" and _loop_of(n) in read_loops)]
    results = results or [node for node in sinks if node.op == "Const" or node.op in PLACEHOLDER]
    fetched = [v for node in results for v in node.outputs[: 1 if node.op.startswith(_ONE_RESULT) else None]]
    chosen = set(results)
    return fetched, [node for node in sinks if node not in chosen]


def _loop_of(exit_node: Node) -> object:
    return guard_of(exit_node.inputs[0].node).frames


def _is_result(node: Node) -> bool:
    if not node.outputs or node.op in _SOURCES or node.op.endswith("Summary"):
        return False
    if any(value.is_ref or value.dtype in (DType.RESOURCE, DType.VARIANT) for value in node.outputs):
        return False
    if node.op == "Identity" and any(
        each.op in _CHECKPOINT_OPS | {*VARIABLE_OPS} for each in node.predecessors
    ):
        return False
    if node.name.endswith(("/Read/ReadVariableOp", "/VarIsInitializedOp")):
        return False
    # The pivots of a TensorFlow 1 branch are left dangling, and cannot be fetched.
    is_pivot = node.op == "Identity" and any(each.op == "Switch" for each in node.predecessors)
    is_left_over = node.name.rpartition("/")[2].startswith(("switch_", "pivot_", "pred_id"))
    return not (guard_of(node).frames or ((is_pivot or node.op in CONTROL_FLOW) and is_left_over))


def _make_placeholders(graph: Graph, fed: Sequence[Value]) -> None:
    nodes = [
        value.node
        for value in fed
        if value.node.op == FED and len(value.node.outputs) == 1 and value.dtype and not value.is_ref
    ]
    # A control edge from a fed node still makes it run.
    nodes = [node for node in nodes if not node.control_users and not guard_of(node).frames]
    if not nodes:
        return
    graph.set_interface((), ())
    infer_shapes(graph)
    for node, shape in [(node, ShapeAttr.of(node.output.shape)) for node in nodes]:
        for source in list(node.control_inputs):
            node.remove_control_input(source)
        graph.rewrite(node, "Placeholder", (), {"dtype": node.output.dtype, "shape": shape})
    graph.set_interface([value.name for value in fed], ())


def inputs_named(model: Model, name: str) -> list[Value]:
    """The input with that key in each signature, or else the fed tensor of that name."""
    graph = model.graph
    tensors = [each.inputs[name] for each in model.signatures.values() if name in each.inputs]
    tensors = tensors or [each for each in graph.inputs if each in (name, f"{name}:0")]
    if not tensors:
        keys = [key for each in model.signatures.values() for key in each.inputs]
        known = [*keys, *(each.removesuffix(":0") for each in graph.inputs)]
        hint = suggestion(name, known) or f" Its inputs are: {', '.join(dict.fromkeys(known)) or 'none'}."
        raise GraphpassError(f"the model has no input {name!r}.{hint}")
    return [graph.value(each) for each in dict.fromkeys(tensors)]
