"""What `graphpass inspect` shows of a TPU graph."""

from collections.abc import Callable
from typing import Any

from passes.ir import GraphpassError, Model, Node
from passes.ir.shape import format_shape
from passes.ops import infer_shapes
from passes.ops.families.tpu import held_shape
from passes.tpu_partition.clusters import Cluster, find_clusters
from passes.tpu_partition.layout import layout_of
from passes.tpu_partition.markers import (
    COLLECTIVES,
    HOST_ATTR,
    PARTITIONED,
    PARTITIONED_INPUT,
    SHARDING_ATTRS,
    cluster_name,
    uses_tpu,
)
from passes.tpu_partition.sharding import sharding_of
from passes.tpu_partition.validate import find_faults


def describe_tpu(model: Model) -> dict[str, Any] | None:
    """The `clusters`, `shardings` and `faults` of a model, ready for JSON; None if it uses no TPU.

    An invalid graph is described as far as it can be. `function` is empty for the main graph.
    """
    if not uses_tpu(model):
        return None
    clusters = [each for graph in model.graphs for each in find_clusters(graph) if each.metadata_nodes]
    sharded = [
        node
        for graph in model.graphs
        for node in graph
        if node.op in PARTITIONED or not node.attrs.keys().isdisjoint(SHARDING_ATTRS)
    ]
    return {
        "clusters": list(map(_cluster, clusters)),
        "shardings": list(map(_sharded_node, sharded)),
        "faults": list(map(str, find_faults(model))),
    }


def _cluster(cluster: Cluster) -> dict[str, Any]:
    model = cluster.graph.model
    called = model.reachable_functions(name for node in cluster.members for name in node.callees)
    nodes = [*cluster.members, *(node for name in called for node in model.functions.get(name, ()))]
    return {
        "name": cluster.name,
        "function": cluster.graph.name,
        "replicas": _if_valid(lambda: cluster.replicas),
        "cores_per_replica": _if_valid(lambda: cluster.cores),
        "nodes": len(cluster.members),
        "host_nodes": sum(HOST_ATTR in node.attrs for node in nodes),
        "inputs": [node.name for node in cluster.replicated_inputs],
        "outputs": [node.name for node in cluster.replicated_outputs],
        "collectives": sorted({node.op for node in nodes if node.op in COLLECTIVES}),
    }


def _sharded_node(node: Node) -> dict[str, Any]:
    infer_shapes(node.graph)
    is_partitioned = node.op in PARTITIONED
    whole = node.inputs if is_partitioned and node.op not in PARTITIONED_INPUT else node.outputs
    sharding = _if_valid(lambda: sharding_of(node))
    layout = _if_valid(lambda: layout_of(node)) if is_partitioned else None
    return {
        "node": node.name,
        "op": node.written_op,
        "function": node.graph.name,
        "cluster": cluster_name(node),
        "shape": format_shape(held_shape(whole[0]) if whole else None),
        "sharding": sharding and str(sharding),
        "layout": layout and str(layout),
    }


def _if_valid(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except (GraphpassError, TypeError, ValueError):
        return None
