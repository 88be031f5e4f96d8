"""What has no meaning off a TPU, or no single meaning on one."""

import re
from collections.abc import Container

from passes.ir import Model, Node
from passes.ir.node import FED
from passes.tpu_partition.edits import refusal
from passes.tpu_partition.layout import disagreement, is_packed, layout_of
from passes.tpu_partition.lowering.host import HOST_OPS
from passes.tpu_partition.markers import (
    BOUNDARY,
    COLLECTIVES,
    METADATA,
    PARTITIONED,
    SHARDING_ATTRS,
    cluster_name,
    is_tpu_op,
)
from passes.tpu_partition.sharding import Kind, sharding_of
from passes.tpu_partition.validate import report

_LOWERED = BOUNDARY | COLLECTIVES | HOST_OPS | {METADATA, "TPUPartitionedCall"}
_MANUAL = "manual sharding makes each core compute on its own piece"
_REASONS = {
    "Infeed|Outfeed": "infeed and outfeed queues exist only on a TPU; name outputs that do not need them",
    "Embedding|Dedup|XlaSparse|PhysicalReplica": "TPU embeddings live in the hardware, not in the graph",
    "XlaSpmd": _MANUAL,
    "Host": "it exchanges data with the host over a TPU channel",
    "": "it has no equivalent off a TPU",
}
_OTHER_COLLECTIVES = re.compile("Collective(?!Permute)|Nccl|XlaSend$|XlaRecv$")


def require_lowerable(model: Model, ignored: Container[Node]) -> None:
    """Raise an error that names each node which cannot be lowered. The model must be valid."""
    nodes = [node for graph in model.graphs for node in graph if node not in ignored]
    report([str(refusal(node, reason)) for node in nodes if (reason := _obstacle(node))])


def _obstacle(node: Node) -> str | None:
    if is_tpu_op(node) and node.op == FED:
        return "it is fed, but has several outputs; feed the nodes that read it"
    if is_tpu_op(node) and node.op not in _LOWERED:
        return next(reason for pattern, reason in _REASONS.items() if re.search(pattern, node.op))
    if cluster_name(node) and _OTHER_COLLECTIVES.match(node.op):
        return "it talks to other devices in a way that copies of the cluster cannot imitate"
    if node.op == METADATA and node.attr("padding_map"):
        return "its padding_map hides part of each input from the computation"
    if node.attrs.get("_xla_map_outside_compilation"):
        return _MANUAL
    if node.op in PARTITIONED:
        return _layout_obstacle(node)
    if is_tpu_op(node) or (cluster_name(node) and not node.attrs.keys().isdisjoint(SHARDING_ATTRS)):
        sharding = sharding_of(node)
        if sharding and any(leaf.kind in (Kind.MANUAL, Kind.UNREDUCED) for leaf in sharding.leaves):
            return f"its sharding is {sharding}, and {_MANUAL}"
    return None


def _layout_obstacle(node: Node) -> str | None:
    layout = layout_of(node)
    if is_packed(node) and not layout.is_replicated:
        return f"it is packed and has {layout}, so the graph does not hold its pieces"
    return disagreement(node)
