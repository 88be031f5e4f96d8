"""Partitioned inputs and outputs as concatenations and splits."""

from passes.ir import DType, Graph, Node, Value
from passes.ir.guards import guard_of
from passes.manager import Builder
from passes.ops import infer_shapes
from passes.tpu_partition.edits import hand_on, refusal
from passes.tpu_partition.layout import Layout, layout_of
from passes.tpu_partition.markers import BOUNDARY, PARTITIONED, PARTITIONED_OUTPUT, REPLICATED_INPUT
from passes.tpu_partition.variables import (
    READ,
    SHARDWISE,
    accesses,
    is_writer,
    read_each,
    wait_for,
    write_each,
)

_GATHER = "ResourceGather"
# What can be done to a partitioned variable without one handle for all of it.
BY_SHARD = SHARDWISE | {_GATHER}


def lower_boundaries(graph: Graph) -> None:
    """Lower the partitioned ops, and the replicated ones that no cluster has claimed."""
    infer_shapes(graph)
    layouts = {node: layout_of(node) for node in graph.find(*PARTITIONED)}
    for node in graph.find(*BOUNDARY):
        layout = layouts.get(node)
        if layout is None:
            if node.op == REPLICATED_INPUT and len(node.inputs) > 1 and (node.output.uses or node.is_pinned):
                raise refusal(node, "it has a value for each replica, but is read outside any cluster")
            hand_on(node, [node.inputs[0]] * len(node.outputs))
        elif node.op in PARTITIONED_OUTPUT:
            hand_on(node, layout.cut(Builder(node), node.inputs[0]))
        elif node.output.dtype is not DType.RESOURCE:
            _join(node, layout)
        else:
            _lower_variable(node, layout)


def _join(node: Node, layout: Layout) -> None:
    tiles = layout.one_of_each(node.inputs)
    _wait_for_unread(node, tiles)
    hand_on(node, [layout.join(Builder(node), tiles)])


def _wait_for_unread(node: Node, read: list[Value]) -> None:
    """The values of the other copies are not needed, but whatever had to run before them still does."""
    kept = set(read)
    for value in node.inputs:
        if value not in kept and guard_of(value.node).matters:
            node.add_control_input(node.graph.anchor(value))


def _lower_variable(node: Node, layout: Layout) -> None:
    handles = list(node.inputs)
    is_written = any(map(is_writer, accesses(node.output.uses)))
    if len(handles) > 1 and (is_written or not layout.is_replicated):
        pending = [(node.output, list(node.control_inputs))]
        for handle, after in pending:
            for user in handle.users:
                if user.op == "Identity":
                    pending.append((user.output, [*after, *user.control_inputs]))
                elif user.op in BY_SHARD:
                    _access_each_shard(user, handles, layout, [*after, *user.control_inputs])
                else:
                    raise refusal(
                        node, f"its variable is in {len(handles)} parts, but {user.name!r} needs it whole"
                    )
    _wait_for_unread(node, handles[:1])
    hand_on(node, handles[:1])


def _access_each_shard(node: Node, handles: list[Value], layout: Layout, after: list[Node]) -> None:
    build = Builder(node)
    if node.op in (READ, _GATHER):
        value = layout.join(build, read_each(build, layout.one_of_each(handles), node.output.dtype, after))
        if node.op == _GATHER:
            batch = node.attr("batch_dims")
            value = build.op("GatherV2", value, node.inputs[1], build.constant(batch), batch_dims=batch)
        hand_on(node, [value])
    else:
        writes = write_each(build, node.op, handles, layout.cut(build, node.inputs[1]), after)
        node.graph.rewrite(node, "NoOp", ())
        wait_for(node, writes)
