"""Removing what loads, saves and frees TF-TRT's engines: ops, their functions, objects and assets."""

from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from passes.formats.meta_graph.collections import node_name
from passes.formats.meta_graph.context import MetaGraph
from passes.formats.meta_graph.objects import retain
from passes.formats.saved_model.origin import ModelOrigin
from passes.ir import DType, Graph, Model, Node, ShapeAttr, Tensor, has_effects
from passes.ir.library import drop_functions, used_functions
from passes.ir.schema import Proto
from passes.ir.semantics import CALL
from passes.ops.tftrt import CALIBRATION_OP, CREATE_OP, RESOURCE_OPS

_HOLDER = "trt_engine_resources"
_ASSET_PREFIX = "trt-serialized-engine."
# What a SavedModel wraps the path of each asset in.
_ASSET_PLUMBING = ("AssignVariableOp", "VarHandleOp", "ReadVariableOp", "VarIsInitializedOp")


def remove_resources(model: Model) -> list[str]:
    """Returns the names of the ops that went."""
    found = [node for graph in model.graphs for node in graph.find(*RESOURCE_OPS)]
    if not found:
        return []
    names, in_use = [node.name for node in found], used_functions(model)
    holders = {node.graph.name for node in found}
    involved = {name for name in model.functions if holders.intersection(model.reachable_functions([name]))}
    meta = model.origin.meta if isinstance(model.origin, ModelOrigin) else None
    if meta is not None and meta.objects is not None:
        _drop_objects(meta.objects.proto.nodes, involved)
        meta.refresh_endpoints(model)

    handles = [node for node in found if node.op == CREATE_OP and not _is_dropped(model, node)]
    for node in found:
        if node.op != CREATE_OP and not _is_dropped(model, node):
            _disarm(node)
    for node in handles:
        _disarm_handle(node)
    calls = [node for node in model.graph.find(*CALL) if involved.intersection(node.callees)]
    _delete(node for node in calls if not has_effects(node))
    _delete(handles)
    if meta is not None:
        _drop_assets(model, meta)
    drop_functions(model, in_use)
    return names


def _is_dropped(model: Model, node: Node) -> bool:
    return node.graph is not model.graph and node.graph.name not in model.functions


def _disarm(node: Node) -> None:
    graph = node.graph
    if node.op == CALIBRATION_OP and node.outputs:  # What the op gives when nothing was calibrated.
        graph.rewrite(node, "Const", (), {"value": Tensor.of(b""), "dtype": DType.STRING})
    else:
        graph.rewrite(node, "NoOp", ())
    node.set_device("")
    _delete([node])


def _disarm_handle(handle: Node) -> None:
    """Whatever goes on passing it around gets a handle to nothing."""
    for user in [user for value in handle.outputs for user in value.users]:
        if user.op == "DestroyResourceOp":
            _disarm(user)
    attrs = {"dtype": DType.FLOAT32, "shape": ShapeAttr(()), "shared_name": "removed_tftrt_engine"}
    handle.graph.rewrite(handle, "VarHandleOp", (), attrs)
    handle.set_device("")
    _delete([handle])


def _delete(nodes: Iterable[Node]) -> None:
    """Those that nobody reads or fetches."""
    for node in list(nodes):
        if not (node.is_removed or node.is_pinned or any(value.uses for value in node.outputs)):
            node.graph.bypass(node)


def _drop_objects(objects: Proto, involved: Collection[str]) -> None:
    def is_engine_cache(node: Proto) -> bool:
        creators = [
            objects[child.node_id] for child in node.children if child.local_name == "_create_resource"
        ]
        return any(name in involved for each in creators for name in each.function.concrete_functions)

    _cut_off(objects, {number for number, node in enumerate(objects) if is_engine_cache(node)})
    for node in objects:
        retain(node.children, lambda child: child.local_name != _HOLDER or objects[child.node_id].children)


def _cut_off(objects: Proto, numbers: Collection[int]) -> None:
    """The writer leaves out whatever nothing leads to."""
    for node in objects:
        retain(node.children, lambda child: child.node_id not in numbers)
        retain(node.dependencies, lambda child: child.node_id not in numbers)


def _drop_assets(model: Model, meta: MetaGraph) -> None:
    graph, listed = model.graph, meta.proto.asset_file_def
    objects = meta.objects.proto if meta.objects else None
    nodes = objects.nodes if objects else ()
    index_of = {n: each.asset.asset_file_def_index for n, each in enumerate(nodes) if each.HasField("asset")}
    captured = {
        index_of.get(number)
        for name in model.endpoints
        for number in (objects.concrete_functions[name].bound_inputs if objects else ())
    }
    dropped = set()
    for index, asset in enumerate(listed):
        if PurePosixPath(asset.filename).name.startswith(_ASSET_PREFIX) and index not in captured:
            name = node_name(asset.tensor_info.name)
            if (plumbing := _idle_plumbing(graph, name)) is not None:
                meta.unpin(model, [name])
                _remove(graph, plumbing)
                dropped.add(index)

    _cut_off(nodes, {number for number, index in index_of.items() if index in dropped})
    for number, index in index_of.items():
        nodes[number].asset.asset_file_def_index -= sum(other < index for other in dropped)
    for index in sorted(dropped, reverse=True):
        meta.dropped_assets |= {listed[index].filename}
        del listed[index]
    meta.assets = {tensor: file for tensor, file in meta.assets.items() if file not in meta.dropped_assets}


def _idle_plumbing(graph: Graph, name: str) -> list[Node] | None:
    """An asset's placeholder and the nodes that hand its path on; None if anything takes the path."""
    nodes = [graph.node(name)] if name in graph else []
    for node in nodes:
        neighbours = [each.node for each in node.inputs] + [n for each in node.outputs for n in each.users]
        fresh = [each for each in dict.fromkeys(neighbours) if each not in nodes]
        if any(each.op not in _ASSET_PLUMBING or each.is_pinned for each in fresh):
            return None
        nodes += fresh
    return nodes


def _remove(graph: Graph, nodes: Collection[Node]) -> None:
    for node in nodes:
        for user in list(node.control_users):
            user.remove_control_input(node)
    graph.remove(*nodes)
