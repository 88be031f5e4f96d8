"""What is done with a resource handle, and doing it to each shard of a partitioned variable."""

import re
from collections.abc import Iterable, Sequence

from passes.ir import DType, Function, Node, Value
from passes.ir.semantics import CONTROL_FLOW, RETVAL, WHILE
from passes.manager import Builder
from passes.tpu_partition.clusters import Cluster, origin_of
from passes.tpu_partition.markers import PARTITIONED_INPUT, REPLICATED_INPUT

READ, ASSIGN = "ReadVariableOp", "AssignVariableOp"
# The arithmetic of each update that works element by element.
UPDATES = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub"}
# These can be done shard by shard.
SHARDWISE = frozenset({READ, ASSIGN, *UPDATES})

_WRITER = re.compile(r"Assign\w*Variable|Resource(Apply|SparseApply|Scatter|StridedSliceAssign|CountUpTo)")
_FORWARDERS = CONTROL_FLOW | PARTITIONED_INPUT | {"Identity", "IdentityN", REPLICATED_INPUT, "XlaSharding"}


def is_writer(node: Node) -> bool:
    """Whether the op itself changes a resource variable."""
    return _WRITER.match(node.op) is not None


def writes_variables(node: Node) -> bool:
    """Whether the node, or a function that it calls, changes a resource variable."""
    if not any(value.dtype is DType.RESOURCE for value in node.inputs):
        return False
    model = node.graph.model
    called = (model.functions.get(name, ()) for name in model.reachable_functions(node.callees))
    return is_writer(node) or any(is_writer(inner) for function in called for inner in function)


def accesses(uses: Iterable[tuple[Node, int]]) -> list[Node]:
    """The nodes, of any function, that these uses of a handle may hand it to in the end."""
    found: dict[Node, None] = {}
    pending = list(uses)
    seen = set(pending)
    for node, position in pending:
        aliases = _aliases(node, position)
        if aliases is None:
            found[node] = None
        fresh = [use for value in aliases or () for use in value.uses if use not in seen]
        seen.update(fresh)
        pending += fresh
    return list(found)


def _aliases(node: Node, position: int) -> list[Value] | None:
    """The values that may be the handle which a node reads at a position; None if the node uses it."""
    handles = [value for value in node.outputs if value.dtype is DType.RESOURCE]
    if node.op == RETVAL:
        return []
    if node.op in _FORWARDERS:
        return [node.outputs[position]] if node.op == "IdentityN" else handles
    called = [node.graph.model.functions.get(name) for name in node.callees]
    if not called:
        return None
    if node.op in WHILE:
        handles = [node.outputs[position]]
    return handles + [
        value for function in called if function for value in _argument(node, position, function)
    ]


def _argument(call: Node, position: int, function: Function) -> list[Value]:
    # A conditional's first input is no argument, and neither is the last of a TPUPartitionedCall.
    skipped = 0 if call.op == "TPUPartitionedCall" else len(call.inputs) - len(function.argument_nodes)
    return function.arguments[position - skipped : position - skipped + 1]


def accesses_within(cluster: Cluster, handles: Iterable[Value]) -> list[Node]:
    return accesses(use for handle in handles for use in handle.uses if use[0] in cluster.members)


def stored_in(handle: Value) -> tuple[Value, ...]:
    """The handles of the one or more variables that hold a handle's contents."""
    node = origin_of(handle).node
    return tuple(map(origin_of, node.inputs if node.op in PARTITIONED_INPUT else [handle]))


def read_each(build: Builder, handles: Iterable[Value], dtype: DType, after: Iterable[Node]) -> list[Value]:
    values = [build.op(READ, handle, dtype=dtype) for handle in handles]
    _place_beside_variables([value.node for value in values], list(after))
    return values


def write_each(
    build: Builder, op: str, handles: Sequence[Value], values: Sequence[Value], after: Iterable[Node]
) -> list[Node]:
    """Apply an assignment to each variable, once even if its handle is listed again."""
    distinct = {origin_of(handle): (handle, value) for handle, value in zip(handles, values, strict=True)}
    writes = [build.graph.add(op, pair, name=f"{build.node.name}/{op}") for pair in distinct.values()]
    _place_beside_variables(writes, list(after))
    return writes


def _place_beside_variables(nodes: Sequence[Node], after: Sequence[Node]) -> None:
    for node in nodes:
        node.set_device(origin_of(node.inputs[0]).node.device)
        wait_for(node, after)


def wait_for(node: Node, sources: Iterable[Node]) -> None:
    for source in list(sources):
        node.add_control_input(source)
