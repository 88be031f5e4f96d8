"""Temporary variables for the replicas of a cluster.

A TPU reads a variable before the cluster runs and stores it afterwards, so each replica works on a whole
copy of its own. That shows when replicas write a variable that they share, and when an op such as an
optimizer's update needs all of a partitioned variable behind one handle.
"""

from collections import Counter
from dataclasses import dataclass

from passes.ir import DType, Node, ShapeAttr, Value
from passes.ir.semantics import ANONYMOUS
from passes.manager import Builder
from passes.ops.families.tpu import held_shape
from passes.tpu_partition.clusters import Cluster, origin_of
from passes.tpu_partition.edits import refusal
from passes.tpu_partition.layout import layout_of
from passes.tpu_partition.lowering.shards import BY_SHARD
from passes.tpu_partition.lowering.temporaries import CONTAINER
from passes.tpu_partition.markers import PARTITIONED_INPUT
from passes.tpu_partition.variables import (
    ASSIGN,
    READ,
    accesses_within,
    is_writer,
    stored_in,
    wait_for,
)

# For each replica, the handles that hold the variable.
_Storage = tuple[tuple[Value, ...], ...]


@dataclass(frozen=True)
class PendingStore:
    """A replica's copy, which goes back to the real variable."""

    copy: Value
    variable: Value
    dtype: DType

    def store(self, after: Node) -> Node:
        graph, name = after.graph, self.copy.node.name
        value = graph.add(
            READ, [self.copy], {"dtype": self.dtype}, name=f"{name}/result", control_inputs=[after]
        )
        return graph.add(ASSIGN, [self.variable, value.output], name=f"{name}/store")


def make_private(
    cluster: Cluster, entering: dict[Value, list[Value]], start: Node | None
) -> list[PendingStore]:
    """Swap the handles in `entering` for private ones wherever that is needed."""
    variables: dict[_Storage, list[Value]] = {}
    for value, handles in entering.items():
        if value.dtype is DType.RESOURCE:
            variables.setdefault(tuple(map(stored_in, handles)), []).append(value)
    entries = Counter(shard for storage in variables for shard in {s for shards in storage for s in shards})

    pending: list[PendingStore] = []
    for storage, aliases in variables.items():
        handles, uses = entering[aliases[0]], accesses_within(cluster, aliases)
        is_written = any(map(is_writer, uses))
        if is_written and any(entries[shard] > 1 for shards in storage for shard in shards):
            raise refusal(
                aliases[0].node, "its variable is written, and also enters the cluster in another way"
            )
        is_shared = len(set(storage)) < len(storage)
        if not (is_written and is_shared) and _can_stay_partitioned(cluster, aliases, handles, is_written):
            continue
        dtype = _element_type(handles[0], uses)
        # A variable that is only assigned need not have a value yet.
        is_loaded = not all(user.op == ASSIGN for user in cluster.final_inner_users(aliases))
        copies = [_private_copy(handle, dtype, is_loaded, start) for handle in handles]
        entering |= dict.fromkeys(aliases, copies)
        # Of the replicas that share a variable, the first one's value is kept.
        owners = (
            {shards: replica for replica, shards in reversed(list(enumerate(storage)))} if is_written else {}
        )
        pending += [
            PendingStore(copies[replica], handles[replica], dtype) for replica in sorted(owners.values())
        ]
    return pending


def _can_stay_partitioned(
    cluster: Cluster, aliases: list[Value], handles: list[Value], is_written: bool
) -> bool:
    node = origin_of(handles[0]).node
    if node.op not in PARTITIONED_INPUT or len(node.inputs) == 1:
        return True
    if layout_of(node).is_replicated and not is_written:
        return True
    return all(user.op in BY_SHARD for user in cluster.final_inner_users(aliases))


def _element_type(handle: Value, uses: list[Node]) -> DType:
    told: list[DType] = [node.attrs[key] for node in uses for key in ("dtype", "T") if key in node.attrs]
    told += [shard.handle[0] for shard in stored_in(handle) if shard.handle is not None]
    if not told:
        raise refusal(handle.node, "the type of its variable is unknown")
    return told[0]


def _private_copy(handle: Value, dtype: DType, is_loaded: bool, start: Node | None) -> Value:
    build, after = Builder(handle.node), [start] if start is not None else []
    shape = ShapeAttr.of(held_shape(handle))
    copy = build.op("VarHandleOp", dtype=dtype, shape=shape, container=CONTAINER, shared_name=ANONYMOUS)
    # The handle brings the new variable into the cluster's loop frame.
    wait_for(copy.node, [build.op("Identity", handle).node])
    if is_loaded:
        value = build.op(READ, handle, dtype=dtype)
        wait_for(value.node, after)
        after = [build.graph.add(ASSIGN, [copy, value], name=f"{copy.node.name}/load")]
    ready = build.op("Identity", copy)
    wait_for(ready.node, after)
    return ready
