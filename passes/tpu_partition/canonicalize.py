"""One form for the partitioned inputs and outputs of graphs that stay on a TPU."""

from passes.ir import Graph, Model, Node
from passes.manager import Context, register_pass
from passes.ops import infer_shapes
from passes.tpu_partition.clusters import final_users, find_clusters, origin_of
from passes.tpu_partition.edits import hand_on
from passes.tpu_partition.layout import disagreement, is_packed, layout_of, rank_of, sharding_attrs
from passes.tpu_partition.markers import (
    PARTITIONED,
    PARTITIONED_INPUT,
    PARTITIONED_OUTPUT,
    REPLICATED_INPUT,
    REPLICATED_OUTPUT,
    cluster_name,
)
from passes.tpu_partition.split_variables import split_cluster_accesses, split_host_accesses
from passes.tpu_partition.validate import require_valid
from passes.tpu_partition.variables import wait_for


@register_pass("canonicalize-tpu")
def canonicalize_tpu(model: Model, context: Context, *, reorder: bool = True) -> None:
    """Bring the partitioned inputs and outputs of a TPU graph into one form, keeping it a TPU graph.

    V1 ops become V2 where TensorFlow can import that, an output that only feeds a matching input is
    cancelled, and a partitioned variable is read and written shard by shard. With `reorder`, inputs are
    replicated first and partitioned second, as the MLIR bridge has them. Results do not change.

    Example: `TPUPartitionedInput(a, b, partition_dim=1)` on matrices gets `partition_dims=[1,2]`.
    """
    require_valid(model)
    for graph in model.graphs:
        if graph.find(*PARTITIONED):
            infer_shapes(graph)
            _upgrade_all(graph, context)
            _cancel_all(graph, context)
            split_host_accesses(graph, context)
            for cluster in find_clusters(graph):
                split_cluster_accesses(cluster, context)
            for cluster in find_clusters(graph) if reorder else ():
                for node in cluster.replicated_inputs if cluster.metadata_nodes else ():
                    _reorder(node, cluster.cores, context)


def _upgrade_all(graph: Graph, context: Context) -> None:
    for node in graph.find("TPUPartitionedInput", "TPUPartitionedOutput"):
        is_replicated, rank = node.attr("partition_dim") == -1, rank_of(node)
        if is_replicated and node.op in PARTITIONED_OUTPUT:
            context.declined("upgrade_to_v2", "TensorFlow cannot import a replicated V2 output")
        elif rank is None and not is_replicated:
            context.declined("upgrade_to_v2", "the rank is unknown")
        else:
            attrs = {key: value for key, value in node.attrs.items() if key != "partition_dim"}
            attrs["partition_dims"] = () if is_replicated else layout_of(node).padded(rank or 0)
            graph.rewrite(node, f"{node.op}V2", node.inputs, attrs)
            context.fired("upgrade_to_v2", node.name)


def _cancel_all(graph: Graph, context: Context) -> None:
    """All replicas of a value are partitioned or none is, so the pairs of one value go together."""
    pairs = {node: output for node in graph.find(*PARTITIONED_INPUT) if (output := _matching_output(node))}
    matched = len(pairs)
    while True:
        paired = {*pairs, *pairs.values()}
        kept = {node: output for node, output in pairs.items() if paired.issuperset(_peers(node, output))}
        if len(kept) == len(pairs):
            break
        pairs = kept
    if len(pairs) < matched:
        context.declined("cancel_output_and_input", "another replica's shards are needed")
    for node, output in pairs.items():
        _cancel(node, output)
    for node in pairs:
        context.fired("cancel_output_and_input", node.name)


def _matching_output(node: Node) -> Node | None:
    """The partitioned output whose shards go, in order, to this input and nowhere else."""
    output = origin_of(node.inputs[0]).node
    if (
        output.op not in PARTITIONED_OUTPUT
        or is_packed(node)
        or list(map(origin_of, node.inputs)) != output.outputs
    ):
        return None
    # Without a replicated output in between, two clusters would come to meet directly.
    if cluster_name(origin_of(output.inputs[0]).node):
        return None
    if layout_of(node) != layout_of(output) or disagreement(node) or disagreement(output):
        return None
    path = _path(node)
    is_private = all(not each.is_pinned and {node, *path}.issuperset(each.successors) for each in path)
    return output if is_private else None


def _path(node: Node) -> list[Node]:
    """The output and the Identity nodes that the shards pass on their way to a matching input."""
    path: dict[Node, None] = {}
    for shard in node.inputs:
        path[shard.node] = None
        while shard.node.op == "Identity":
            shard = shard.node.inputs[0]
            path[shard.node] = None
    return list(path)


def _peers(node: Node, output: Node) -> list[Node]:
    """What stands in the same places as a pair does, for the other replicas."""
    inputs = [user for user in final_users(node.output) if user.op == REPLICATED_INPUT]
    peers = [origin_of(value).node for user in inputs for value in user.inputs]
    if (source := origin_of(output.inputs[0]).node).op == REPLICATED_OUTPUT:
        peers += [user for value in source.outputs for user in final_users(value)]
    return peers


def _cancel(node: Node, output: Node) -> None:
    path = _path(node)
    hand_on(node, output.inputs)
    wait_for(node, (source for each in path for source in each.control_inputs if source not in path))
    node.graph.remove(*path)


def _reorder(node: Node, cores: int, context: Context) -> None:
    """Swap a replicated input of partitioned ones for a partitioned input of replicated ones."""
    graph, inputs = node.graph, [value.node for value in node.inputs]
    first = inputs[0]
    if not all(each.op in PARTITIONED_INPUT for each in inputs) or not node.output.uses:
        return
    if any(shard.node.op == REPLICATED_INPUT for each in inputs for shard in each.inputs):
        return
    if node.attr("index") >= 0:
        context.declined("reorder_inputs", "the replicated input has an index, which must stay unique")
        return
    if is_packed(first) and not layout_of(first).is_replicated:
        context.declined("reorder_inputs", "a packed input does not name its tiles")
        return
    replicated = {key: node.attr(key) for key in ("is_mirrored_variable", "is_packed")}
    controls = [source for each in (node, *inputs) for source in each.control_inputs]
    by_core = [
        graph.add(
            REPLICATED_INPUT, shards, replicated, name=f"{node.name}/core", control_inputs=controls
        ).output
        for shards in zip(*([*each.inputs] * cores if is_packed(each) else each.inputs for each in inputs))
    ]
    attrs = {key: first.attrs[key] for key in ("partition_dim", "partition_dims") if key in first.attrs}
    graph.rewrite(node, first.op, by_core, attrs | sharding_attrs(first))
    graph.remove(*[each for each in dict.fromkeys(inputs) if not each.is_used])
    context.fired("reorder_inputs", node.name)
