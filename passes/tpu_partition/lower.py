"""From a TPU graph to plain TensorFlow."""

from passes.ir import Model
from passes.manager import Context, register_pass
from passes.ops import infer_shapes
from passes.tpu_partition.clusters import find_clusters
from passes.tpu_partition.edits import refusal
from passes.tpu_partition.lowering import host, unused
from passes.tpu_partition.lowering.bfloat16 import widen_bfloat16 as widen
from passes.tpu_partition.lowering.limits import require_lowerable
from passes.tpu_partition.lowering.lockstep import Lockstep
from passes.tpu_partition.lowering.replicas import lower_cluster
from passes.tpu_partition.lowering.shards import lower_boundaries
from passes.tpu_partition.lowering.temporaries import separate_temporaries
from passes.tpu_partition.lowering.tiles import lower_tile_ops
from passes.tpu_partition.markers import BOUNDARY, is_tpu_op, uses_tpu
from passes.tpu_partition.validate import require_valid


@register_pass("lower-tpu")
def lower_tpu(model: Model, context: Context, *, widen_bfloat16: bool = False) -> None:
    """Turn a TPU graph into plain TensorFlow that runs on any device.

    Partitioned inputs and outputs become concatenations and splits, each cluster is copied for each
    replica, collectives become arithmetic on the copies, and TPU calls, devices and attributes go, as does
    TPU code that no output needs. What has no equivalent is refused by name. `widen-bfloat16` also computes
    in float32 what was computed in bfloat16; inputs, outputs and variables keep their types.

    Example: `TPUPartitionedInputV2(a, b, partition_dims=[2,1])` becomes `ConcatV2(a, b, axis=0)`.
    """
    is_for_tpu = uses_tpu(model)
    if is_for_tpu:
        _drop_unused_and_check(model, context)
    padded = host.find_padded_batches(model)
    if is_for_tpu:
        _lower_graphs(model, context)
    host.lower_calls(model, padded)
    if is_for_tpu:
        separate_temporaries(model)
    if widen_bfloat16 and (count := widen(model)):
        context.note(f"{count} nodes now compute in float32 instead of bfloat16")


def _drop_unused_and_check(model: Model, context: Context) -> None:
    unused.cut_at_feeds(model)
    if released := unused.release_collections(model):
        context.note(f"the collections no longer list these TPU nodes: {', '.join(released)}")
    nodes, functions = unused.find_unused(model)
    ignored = {*nodes, *(node for name in functions for node in model.functions[name])}
    require_valid(model, ignored)
    require_lowerable(model, ignored)
    if idle := sorted({node.op for node in ignored if is_tpu_op(node)} - BOUNDARY - {"TPUCompilationResult"}):
        context.note(f"no output needs some TPU code, which was dropped: {', '.join(idle)}")
    unused.remove_unused(model, nodes, functions)


def _lower_graphs(model: Model, context: Context) -> None:
    lockstep = Lockstep(model)
    for graph in model.graphs:
        clusters = [cluster for cluster in find_clusters(graph) if cluster.metadata_nodes]
        if clusters:
            infer_shapes(graph)
        for cluster in clusters:
            lower_cluster(cluster, lockstep)
    # The functions that held collectives have given way to their twins.
    unused.remove_unused(model, {}, lockstep.superseded())
    for graph in model.graphs:
        scaffolding = host.find_scaffolding(graph)
        host.lower_host_ops(graph, context)
        lower_tile_ops(graph)
        lower_boundaries(graph)
        host.clear_marks(graph)
        host.remove_scaffolding(scaffolding)
        for node in graph:
            if is_tpu_op(node) and node.op != "TPUPartitionedCall":
                raise refusal(node, "it is outside any cluster, so it has no replicas to act across")
