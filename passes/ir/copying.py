"""Copying functions and models."""

import copy

from passes.ir.function import Function
from passes.ir.model import Model


def copy_function(function: Function, model: Model) -> Function:
    """A copy in `model`, under the same name if that is free."""
    twin = model.add_function(function.name)
    twin.attrs, twin.extra = dict(function.attrs), function.extra
    copies = twin.copy_nodes([node for node in function if node is not function.control_ret], {})
    twin.argument_nodes = [copies[node] for node in function.argument_nodes]
    twin.result_nodes = [copies[node] for node in function.result_nodes]
    twin.control_ret.connect((), [copies[node] for node in function.control_ret.control_inputs])
    return twin


def copy_model(model: Model) -> Model:
    """A copy that shares only tensors with the original."""
    twin, graph = Model(), model.graph
    twin.header.CopyFrom(model.header)
    twin.templates = dict(model.templates)
    for function in model.functions.values():
        copy_function(function, twin)
    twin.graph.copy_nodes(list(graph), {})
    twin.graph.set_interface(graph.inputs, graph.outputs, graph.targets)
    twin.signatures, twin.endpoints = copy.deepcopy(model.signatures), copy.deepcopy(model.endpoints)
    twin.variables, twin.attachments = dict(model.variables), dict(model.attachments)
    twin.origin, twin.metadata = copy.copy(model.origin), dict(model.metadata)
    twin.pinned_signatures, twin.endpoints_match_graph = model.pinned_signatures, model.endpoints_match_graph
    return twin
