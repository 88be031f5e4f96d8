"""The ops, attributes and devices that tie a graph to a TPU."""

import functools
import re

from passes.ir import Model, Node

PARTITIONED_INPUT = frozenset({"TPUPartitionedInput", "TPUPartitionedInputV2"})
PARTITIONED_OUTPUT = frozenset({"TPUPartitionedOutput", "TPUPartitionedOutputV2"})
PARTITIONED = PARTITIONED_INPUT | PARTITIONED_OUTPUT
REPLICATED_INPUT, REPLICATED_OUTPUT = "TPUReplicatedInput", "TPUReplicatedOutput"
BOUNDARY = PARTITIONED | {REPLICATED_INPUT, REPLICATED_OUTPUT}
METADATA = "TPUReplicateMetadata"
COLLECTIVES = frozenset({"AllToAll", "CollectivePermute", "CrossReplicaSum"})

# The second is the name that the MLIR bridge gives the first.
CLUSTER_ATTRS = ("_tpu_replicate", "_replication_info")
PIVOT_ATTR = "_pivot_for_cluster"
HOST_ATTR = "_xla_outside_compilation"
# The last one present decides.
SHARDING_ATTRS = ("_XlaSharding", "_XlaShardingV2")

_TPU_OP = re.compile(
    r".*TPU|Infeed|Outfeed|.*DedupData|.*WithPhysicalReplica|WorkerHeartbeat"
    r"|Xla(Sharding|Spmd|Sparse)|_?Xla(HostCompute|(Send|Recv)(To|From|At)Host)"
)
_TPU_DEVICE = re.compile(r"(^|[/:])(TPU(_SYSTEM|_REPLICATED_CORE)?(:|$)|job:tpu)", re.IGNORECASE)


def is_tpu_op(node: Node) -> bool:
    return _names_tpu_op(node.written_op) and node.written_op not in node.graph.model.functions


@functools.cache
def _names_tpu_op(op: str) -> bool:
    return op in COLLECTIVES or _TPU_OP.match(op) is not None


def is_tpu_device(device: str) -> bool:
    return bool(device) and _TPU_DEVICE.search(device) is not None


def cluster_name(node: Node) -> str | None:
    """The cluster that a node is marked as part of."""
    attrs = node.attrs
    return next((text_of(attrs[key]) for key in CLUSTER_ATTRS if attrs.get(key)), None)


def text_of(attr: object) -> str:
    return attr.decode(errors="backslashreplace") if isinstance(attr, bytes) else str(attr)


def bytes_of(attr: object) -> bytes:
    """A string attribute that holds binary data, whether or not its op declares it."""
    return attr if isinstance(attr, bytes) else str(attr).encode(errors="surrogateescape")


def place_of(node: Node) -> str:
    """How an error names a node."""
    function = f" in function {node.graph.name!r}" if node.graph.name else ""
    return f"node {node.name!r} ({node.written_op}){function}"


def needs_tpu(node: Node) -> bool:
    """Whether it is a TPU op or part of a cluster."""
    return is_tpu_op(node) or not node.attrs.keys().isdisjoint(CLUSTER_ATTRS)


def uses_tpu(model: Model) -> bool:
    """Whether any node is a TPU op, part of a cluster or placed on a TPU. Takes one walk, with no edits."""
    return any(needs_tpu(node) or is_tpu_device(node.device) for graph in model.graphs for node in graph)
