"""Loading a model into stock TensorFlow: into a Session, or as functions of eager TensorFlow."""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bindings import tensorflow
from passes import formats
from passes.formats.model.interface import initializers
from passes.ir import Array, Graph, GraphpassError, Model, Node, ShapeAttr, Signature, Tensor, Value
from passes.ir.node import FED
from passes.ir.semantics import ANONYMOUS
from passes.ir.traversal import ancestors, needed_nodes

Function = Callable[..., Mapping[str, Any]]

_NOT_AT_HAND = ("Placeholder", FED, "RestoreV2")


def is_saved_model(model: Model) -> bool:
    return model.origin is not None and formats.origin_of(model).saved_model is not None


def as_array(value: Any) -> Array:
    array = np.asarray(value, object) if isinstance(value, bytes) else np.asarray(value)
    # Quantized types come as records with one field.
    return array.view(array.dtype[0]) if array.dtype.names else array


@contextlib.contextmanager
def _saved(model: Model, folder: Path | None) -> Iterator[str]:
    if folder is not None:
        yield os.fspath(folder)
        return
    with tempfile.TemporaryDirectory(prefix="graphpass-") as parent:
        model.save(path := os.path.join(parent, "model"))
        yield path


@contextlib.contextmanager
def loaded_objects(model: Model, folder: Path | None) -> Iterator[Any]:
    """A SavedModel through `tf.saved_model.load`. `folder` is one that equals the model, if there is one."""
    with _saved(model, folder) as path:
        try:
            loaded = tensorflow.library().saved_model.load(path, list(formats.origin_of(model).tags))
        except AttributeError as error:
            raise GraphpassError(
                f"{error}. If Keras 2 saved it with its optimizer, `graphpass optimize` drops that."
            ) from error
        yield loaded


@contextlib.contextmanager
def loaded_session(model: Model, folder: Path | None, with_grappler: bool = False) -> Iterator[Any]:
    with (tensorflow.default_session if with_grappler else tensorflow.plain_session)() as session:
        if folder is not None or _needs_loader(model):
            with _saved(model, folder) as path:
                tensorflow.load_into(session, formats.origin_of(model).tags, path)
                yield session
        else:
            tensorflow.import_graph(formats.graph_def_bytes(model), with_grappler)
            _initialize(session, model)
            yield session


def _needs_loader(model: Model) -> bool:
    """Whether loading it means more than giving each variable its value."""
    if not is_saved_model(model):
        return False
    source, graph = formats.origin_of(model), model.graph
    steps = ancestors(graph.node(name) for name in source.init_ops if name in graph)
    is_plain = source.meta is not None and source.meta.saved is not None and not source.meta.assets
    return not is_plain or any(node.op != "NoOp" for node in steps)


def _initialize(session: Any, model: Model) -> None:
    tf, graph = tensorflow.library(), model.graph
    assignments, values = [], {}
    for name, tensor in model.variables.items():
        if name in graph and tensor.is_readable:
            variable = session.graph.get_operation_by_name(name).outputs[0]
            value = tf.compat.v1.placeholder(int(tensor.dtype))
            values[value] = tensor.array
            if graph.node(name).op == "VarHandleOp":
                assignments.append(tf.raw_ops.AssignVariableOp(resource=variable, value=value))
            else:
                assignments.append(tf.raw_ops.Assign(ref=variable, value=value, validate_shape=False).op)
    if assignments:
        session.run(assignments, values)
    if not is_saved_model(model):
        needed = ancestors((graph.value(name).node for name in graph.outputs), through_feeds=False)
        # One after another, as an initial value may read another variable.
        for node in _initializers(model, needed):
            session.run(session.graph.get_operation_by_name(node.name))


def _initializers(model: Model, needed: Collection[Node]) -> list[Node]:
    """The ops that fill a plain graph's tables, and its variables that have no stored value, sorted."""
    graph = model.graph
    found = {node for node in initializers(graph, needed) if node.inputs and node not in needed}
    return [
        node
        for node in (graph.sorted_nodes() if found else ())
        if node in found and node.inputs[0].node.name not in model.variables
    ]


@contextlib.contextmanager
def loaded_functions(
    model: Model, signatures: Mapping[str, Signature], folder: Path | None
) -> Iterator[Mapping[str, Function]]:
    """Each signature as a function of eager TensorFlow. Edits the model if it is a plain graph."""
    if is_saved_model(model):
        with loaded_objects(model, folder) as loaded:
            yield dict(loaded.signatures)
        return
    graph = model.graph
    _give_resources_private_names(graph)
    fetched = [graph.value(name).node for each in signatures.values() for name in each.outputs.values()]
    needed = ancestors(fetched)
    # Variables' initializers would give untrained weights.
    setup = [
        node
        for node in _initializers(model, needed)
        if not node.op.startswith("Assign") and not any(x.op in _NOT_AT_HAND for x in ancestors([node]))
    ]
    setup += [node for node in graph if node.name == "init_all_tables"]
    setup += [_assign(node, model.variables[node.name]) for node in needed if node.name in model.variables]
    if setup:
        initialize = _import(graph, {}, {}, setup)  # It holds the state for as long as it lives.
        initialize()
    yield {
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
