"""Loading a model into stock TensorFlow: into a Session, or as the objects of TensorFlow 2."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bindings import tensorflow
from passes import formats
from passes.formats.files import wire
from passes.formats.graphdef.writer import graph_def_pieces
from passes.formats.model.interface import initializers
from passes.formats.variables.uses import ASSIGNING
from passes.ir import Array, GraphpassError, Model, Node
from passes.ir.node import FED
from passes.ir.traversal import ancestors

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
    """As the default Session, with its graph as the default graph."""
    with (
        open_session(model, folder, with_grappler) as session,
        session.graph.as_default(),
        session.as_default(),
    ):
        yield session


@contextlib.contextmanager
def open_session(
    model: Model, folder: Path | None, with_grappler: bool, *, only_trained: bool = False
) -> Iterator[Any]:
    """With `only_trained`, a variable that has no stored value stays uninitialized."""
    session = (tensorflow.default_session if with_grappler else tensorflow.plain_session)()
    with contextlib.closing(session), contextlib.ExitStack() as files:
        with session.graph.as_default():
            if folder is not None or _needs_loader(model):
                path = files.enter_context(_saved(model, folder))
                tensorflow.load_into(session, formats.origin_of(model).tags, path)
            else:
                tensorflow.import_graph(formats.graph_def_bytes(model), with_grappler)
                graph = model.graph
                stored = {name: x for name, x in model.variables.items() if name in graph and x.is_readable}
                SessionVariables(session).write({name: tensor.array for name, tensor in stored.items()})
                # One after another, as an initial value may read another variable.
                for node in () if is_saved_model(model) else _initializers(model, only_trained):
                    session.run(session.graph.get_operation_by_name(node.name))
        yield session


def run_on_loading(model: Model) -> Collection[Node]:
    """The nodes that a SavedModel's loader runs once it has restored the variables."""
    names = formats.origin_of(model).init_ops if is_saved_model(model) else ()
    return ancestors(model.graph.node(name) for name in names if name in model.graph)


def _needs_loader(model: Model) -> bool:
    """Whether loading it means more than importing its graph and giving each variable its value."""
    if not is_saved_model(model):
        return False
    source = formats.origin_of(model)
    is_plain = source.meta is not None and source.meta.saved is not None and not source.meta.assets
    if not is_plain or any(node.op != "NoOp" for node in run_on_loading(model)):
        return True
    # A GraphDef repeats a weight in each function that reads it, and a checkpoint does not.
    return wire.size(graph_def_pieces(model)) > wire.MAX_MESSAGE_BYTES


def _initializers(model: Model, only_trained: bool) -> list[Node]:
    """The ops that fill a plain graph's tables, and its variables that have no stored value, sorted."""
    graph = model.graph
    needed = ancestors((graph.value(name).node for name in graph.outputs), through_feeds=False)
    found = {
        node
        for node in initializers(graph, needed)
        if node.inputs and node not in needed and node.inputs[0].node.name not in model.variables
    }
    if only_trained:
        tables = [node for node in found if node.op not in ASSIGNING]
        found = {node for node in tables if not any(each.op in _NOT_AT_HAND for each in ancestors([node]))}
        found.update(node for node in graph if node.name == "init_all_tables")
    return [node for node in graph.sorted_nodes() if node in found] if found else []


class SessionVariables:
    """Reads and writes a Session's variables by the names of their nodes. For one thread at a time."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self._accessors: dict[str, tuple[Any, Any, Any]] = {}

    def read(self, names: Collection[str]) -> dict[str, Array]:
        values = self._session.run({name: self._accessor(name)[0] for name in names})
        return {name: np.array(as_array(value)) for name, value in values.items()}

    def write(self, values: Mapping[str, Any]) -> None:
        if accessors := [self._accessor(name) for name in values]:
            # Copies, since a variable may go on using the memory that it is fed.
            feeds = {feed: np.array(value) for (_, feed, _), value in zip(accessors, values.values())}
            self._session.run([assignment for _, _, assignment in accessors], feeds)

    def _accessor(self, name: str) -> tuple[Any, Any, Any]:
        """The variable's value, a placeholder, and the op that assigns that to it."""
        if name not in self._accessors:
            tf, node = tensorflow.library(), self._session.graph.get_operation_by_name(name)
            variable, dtype = node.outputs[0], node.get_attr("dtype")
            with self._session.graph.as_default():
                feed = tf.compat.v1.placeholder(dtype)
                if node.type == "VarHandleOp":
                    value = tf.raw_ops.ReadVariableOp(resource=variable, dtype=dtype)
                    assignment = tf.raw_ops.AssignVariableOp(resource=variable, value=feed)
                else:
                    value = variable
                    assignment = tf.raw_ops.Assign(ref=variable, value=feed, validate_shape=False).op
            self._accessors[name] = value, feed, assignment
        return self._accessors[name]
