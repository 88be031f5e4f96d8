"""Collections: named lists of nodes, variables and other things that loaders look up."""

import contextlib
from typing import Any

from google.protobuf.message import DecodeError

from passes.formats.meta_graph.objects import retain
from passes.formats.variables.uses import VARIABLE_OPS
from passes.ir import Graph, Node
from passes.ir.schema import Proto, message_class

AssetFileDef = message_class("tensorflow.AssetFileDef")
_TensorInfo = message_class("tensorflow.TensorInfo")
_VariableDef = message_class("tensorflow.VariableDef")

ASSETS = "saved_model_assets"
INIT_OPS = ("saved_model_main_op", "legacy_init_op")
# These serve only training, so they keep no node alive.
_TRAINING = frozenset({"losses", "regularization_losses", "summaries", "train_op", "update_ops"})
# These describe the graph's structure, and are wrong as soon as it changes.
_STRUCTURAL = ("cond_context", "while_context", "queue_runners", "savers")


def node_name(reference: str) -> str:
    return reference.removeprefix("^").partition(":")[0]


def named_nodes(meta: Proto, graph: Graph) -> list[str]:
    """The nodes that users may look up in a collection, other than variables and training ops."""
    names = []
    for key in sorted(set(meta.collection_def) - _TRAINING):
        collection = meta.collection_def[key]
        names += collection.node_list.value
        names += [name for packed in collection.any_list.value for name in _packed_names(packed)]
    present = [name for name in map(node_name, names) if name in graph]
    return [name for name in present if graph.node(name).op not in VARIABLE_OPS]


def variable_parts(meta: Proto, graph: Graph) -> dict[str, list[str]]:
    """For each variable that a collection lists, the nodes without which TensorFlow cannot rebuild it."""
    parts = {}
    for key in sorted(meta.collection_def):
        for encoded in meta.collection_def[key].bytes_list.value:
            names = _variable_names(encoded)
            if names and all(name in graph for name in names) and graph.node(names[0]).op in VARIABLE_OPS:
                parts[names[0]] = names
    return parts


def trainable_variables(meta: Proto) -> set[str]:
    listed = meta.collection_def.get("trainable_variables")
    return {
        name for each in (listed.bytes_list.value if listed else ()) for name in _variable_names(each)[:1]
    }


def trim(meta: Proto, graph: Graph, lost_variables: set[str]) -> None:
    """Drop the entries whose nodes or variables are gone."""

    def is_whole(encoded: bytes) -> bool:
        return lost_variables.isdisjoint(_variable_names(encoded)[:1])

    for key in list(meta.collection_def):
        collection = meta.collection_def[key]
        size = collection.ByteSize()
        retain(collection.node_list.value, lambda name: node_name(name) in graph)
        retain(collection.bytes_list.value, is_whole)
        is_emptied = not (collection.node_list.value or collection.bytes_list.value)
        if key in _STRUCTURAL or (is_emptied and collection.ByteSize() != size):
            del meta.collection_def[key]


def add_variable(meta: Proto, variable: Node, initializer: Node) -> None:
    """List a resource variable, which `tf.saved_model.load` needs in a model without an object graph."""
    read = variable.graph.add(
        "ReadVariableOp", [variable.output], {"dtype": variable.attr("dtype")}, name=f"{variable.name}/read"
    )
    definition = _VariableDef(
        variable_name=variable.output.name,
        initializer_name=initializer.name,
        snapshot_name=read.output.name,
        is_resource=True,
    )
    meta.collection_def["variables"].bytes_list.value.append(definition.SerializeToString())


def tensor_names(info: Proto) -> dict[str, str]:
    """The tensors of a TensorInfo, each by the suffix that TensorFlow gives its key."""
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return {f"_{part}": getattr(info.coo_sparse, f"{part}_tensor_name") for part in parts}
    if info.HasField("composite_tensor"):
        return {f"_component_{at}": each.name for at, each in enumerate(info.composite_tensor.components)}
    return {"": info.name}


def _packed_names(packed: Any) -> list[str]:
    if packed.type_url.endswith("/tensorflow.TensorInfo"):
        with contextlib.suppress(DecodeError):
            return list(tensor_names(_TensorInfo.FromString(packed.value)).values())
    return []


def _variable_names(encoded: bytes) -> list[str]:
    """Empty if the bytes are no VariableDef."""
    try:
        each = _VariableDef.FromString(encoded)
    except DecodeError:
        return []
    names = (each.variable_name, each.initializer_name, each.snapshot_name, each.initial_value_name)
    return [node_name(name) for name in names if name] if each.variable_name else []
