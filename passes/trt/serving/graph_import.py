"""A plain graph as functions of eager TensorFlow, which has no loader for one."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bindings import tensorflow
from passes import formats
from passes.ir import Graph, Model, Node, ShapeAttr, Signature, Tensor, Value
from passes.ir.node import FED
from passes.ir.semantics import ANONYMOUS
from passes.ir.traversal import needed_nodes

Function = Callable[..., Mapping[str, Any]]

_TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")
_NOT_AT_HAND = ("Placeholder", FED, "RestoreV2")


def import_signatures(
    model: Model, signatures: Mapping[str, Signature], kept: list[object]
) -> Mapping[str, Function]:
    """Edits the model. What joins `kept` holds the state, and must live as long as the functions."""
    graph = model.graph
    _give_resources_private_names(graph)
    fetched = [graph.value(name).node for each in signatures.values() for name in each.outputs.values()]
    needed = set(needed_nodes(graph, fetched, ()))
    initializers = [node for node in graph if _fills_tables(node, needed)]
    initializers += [
        _assign(node, model.variables[node.name])
        for node in graph
        if node in needed and node.name in model.variables
    ]
    if initializers:
        kept.append(initialize := _import(graph, {}, {}, initializers))
        initialize()
    return {
        key: _import(
            graph,
            {name: graph.value(tensor) for name, tensor in signature.inputs.items()},
            {name: graph.value(tensor) for name, tensor in signature.outputs.items()},
        )
        for key, signature in signatures.items()
    }


def _give_resources_private_names(graph: Graph) -> None:
    """Eager TensorFlow shares a named table or variable across models, and an unnamed one with nothing."""
    prefix = f"graphpass{uuid.uuid4().hex}_"
    for node in graph:
        definition = node.definition
        if (
            definition
            and definition.is_stateful
            and "shared_name" in definition.attr_types
            and not node.inputs
            and node.attr("shared_name", "") != ANONYMOUS
        ):
            node.set_attr("shared_name", prefix + (node.attr("shared_name", "") or node.name))


def _give_functions_private_names(graph_def: Any) -> None:
    """Eager TensorFlow has one library for the whole process, where two models' names would clash."""
    functions, suffix = graph_def.library.function, uuid.uuid4().hex
    renamed = {function.signature.name: f"{function.signature.name}_{suffix}" for function in functions}
    nodes = [*graph_def.node, *(node for function in functions for node in function.node_def)]
    for function in functions:
        function.signature.name = renamed[function.signature.name]
    for node in nodes:
        node.op = renamed.get(node.op, node.op)
    holders = [*nodes, *functions]
    for holder in holders:
        for value in holder.attr.values():
            for reference in [value.func] if value.HasField("func") else value.list.func:
                reference.name = renamed.get(reference.name, reference.name)
                holders.append(reference)


def _fills_tables(node: Node, needed: set[Node]) -> bool:
    """A graph has no loader to do it. Variables' initializers are not run: they give untrained weights."""
    if node.name == "init_all_tables":
        return True
    if not node.op.startswith(_TABLE_INITIALIZERS) or node in needed or node.inputs[0].node not in needed:
        return False
    return not any(each.op in _NOT_AT_HAND for each in needed_nodes(node.graph, [node], ()))


def _assign(variable: Node, value: Tensor) -> Node:
    graph = variable.graph
    constant = graph.add("Const", attrs={"value": value, "dtype": value.dtype}).output
    return graph.add(
        "AssignVariableOp" if variable.op == "VarHandleOp" else "Assign", [variable.output, constant]
    )


def _import(
    graph: Graph, feeds: Mapping[str, Value], fetches: Mapping[str, Value], targets: Sequence[Node] = ()
) -> Function:
    """A function that runs only the nodes that it needs, as a Session would."""
    tf, source, part = tensorflow.library(), graph.model, Model()
    nodes = needed_nodes(graph, [*(value.node for value in fetches.values()), *targets], set(feeds.values()))
    unknown = ShapeAttr(None)
    fed = {
        value: part.graph.add(
            "Placeholder", attrs={"dtype": value.dtype, "shape": unknown}, name="feed"
        ).output
        for value in feeds.values()
    }
    known = dict(fed)
    copies = part.graph.copy_nodes(nodes, known)
    for value, placeholder in fed.items():  # One of the outputs of a node that runs all the same.
        for user, position in list(known[value].uses if known[value] is not placeholder else ()):
            user.set_input(position, placeholder)
    known.update(fed)
    reached = source.reachable_functions(name for node in nodes for name in node.callees)
    part.functions = {name: source.functions[name] for name in reached if name in source.functions}
    part.templates = {name: source.templates[name] for name in reached if name in source.templates}
    part.header.versions.CopyFrom(source.header.versions)
    graph_def = tf.compat.v1.GraphDef.FromString(formats.graph_def_bytes(part))
    _give_functions_private_names(graph_def)

    def body(*tensors: Any) -> list[Any]:
        wanted = [
            *(known[value].name for value in fetches.values()),
            *(copies[node].name for node in targets),
        ]
        mapping = {
            placeholder.name: tensor
            for placeholder, tensor in zip(map(fed.get, feeds.values()), tensors)
            if placeholder
        }
        found = tf.graph_util.import_graph_def(graph_def, mapping, wanted, name="model") or []
        with tf.control_dependencies(found[len(fetches) :]):
            return [tf.identity(tensor) for tensor in found[: len(fetches)]] or [tf.constant(0)]

    specs = [tf.TensorSpec(None, int(value.dtype)) for value in feeds.values()]
    function = tf.compat.v1.wrap_function(body, specs)
    return lambda **inputs: dict(zip(fetches, function(*(inputs[name] for name in feeds))))
