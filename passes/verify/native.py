"""Running a model in stock TensorFlow, as written: no Grappler and no engines."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import methodcaller
from pathlib import Path
from typing import Any

import numpy as np

from bindings import tensorflow
from passes import formats
from passes.formats.model.interface import initializers
from passes.ir import Array, Model
from passes.ir.traversal import ancestors
from passes.verify.subject import Rejected, Result, Subject, Trial

_REASON_LENGTH = 300


def native(model: Model, folder: Path | None = None) -> Subject:
    """In a Session. `folder` is a SavedModel that equals the model, which TensorFlow then reads by itself."""
    return Subject(model, functools.partial(_run_trials, model, folder))


def as_objects(model: Model, folder: Path | None = None) -> Subject:
    """Through `tf.saved_model.load`, which runs other functions of the file than a Session does."""
    return Subject(model, functools.partial(_run_objects, model, folder))


def is_saved_model(model: Model) -> bool:
    return model.origin is not None and formats.origin_of(model).saved_model is not None


def has_objects(model: Model) -> bool:
    meta = formats.origin_of(model).meta if is_saved_model(model) else None
    return meta is not None and meta.objects is not None


def fetch(model: Model, feeds: Mapping[str, Array], names: Sequence[str]) -> Result:
    """Any tensors of the main graph, by name."""
    return _run(model, None, [(feeds, {name: name for name in names})])[0]


def _run_trials(model: Model, folder: Path | None, trials: Sequence[Trial]) -> list[Result]:
    signatures = [model.signatures[trial.signature] for trial in trials]
    calls = [
        ({signature.inputs[key]: array for key, array in trial.feeds.items()}, signature.outputs)
        for trial, signature in zip(trials, signatures)
    ]
    return _run(model, folder, calls)


def _run(
    model: Model, folder: Path | None, calls: Sequence[tuple[Mapping[str, Array], Mapping[str, str]]]
) -> list[Result]:
    runs = [methodcaller("run", dict(fetches), dict(feeds)) for feeds, fetches in calls]
    return _results(loaded_session(model, folder), runs)


def _run_objects(model: Model, folder: Path | None, trials: Sequence[Trial]) -> list[Result]:
    tf = tensorflow.library()

    def call(loaded: Any, trial: Trial) -> Mapping[str, Any]:
        function = loaded.signatures[trial.signature]
        specs = function.structured_input_signature[1]
        feeds = {key: tf.constant(array, specs[key].dtype) for key, array in trial.feeds.items()}
        return {key: tensor.numpy() for key, tensor in function(**feeds).items()}

    return _results(_objects(model, folder), [functools.partial(call, trial=trial) for trial in trials])


def _results(
    loading: contextlib.AbstractContextManager[Any], calls: Sequence[Callable[[Any], Mapping[str, Any]]]
) -> list[Result]:
    refusals = (tensorflow.library().errors.OpError, KeyError, RuntimeError, TypeError, ValueError)
    results: list[Result] = []
    with contextlib.ExitStack() as stack:
        try:
            loaded = stack.enter_context(loading)
        # Without Keras 2 installed, loading one of its optimizers raises an AttributeError.
        except (*refusals, AttributeError) as error:
            return [Rejected(f"TensorFlow does not load it: {_reason(error)}")] * len(calls)
        for call in calls:
            try:
                results.append({key: as_array(value) for key, value in call(loaded).items()})
            except refusals as error:
                results.append(Rejected(_reason(error)))
    return results


@contextlib.contextmanager
def _saved(model: Model, folder: Path | None) -> Iterator[str]:
    if folder is not None:
        yield os.fspath(folder)
        return
    with tempfile.TemporaryDirectory(prefix="graphpass-") as parent:
        model.save(path := os.path.join(parent, "model"))
        yield path


@contextlib.contextmanager
def _objects(model: Model, folder: Path | None) -> Iterator[Any]:
    tf = tensorflow.library()
    optimizer = tf.config.optimizer
    was_disabled = optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with _saved(model, folder) as path:
            yield tf.saved_model.load(path, list(formats.origin_of(model).tags))
    finally:
        optimizer.set_experimental_options({"disable_meta_optimizer": was_disabled})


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
        outputs = [graph.value(name).node for name in graph.outputs]
        needed = ancestors(outputs, through_feeds=False)
        # One after another, as an initial value may read another variable.
        setup = set(initializers(graph, needed)) - needed.keys()
        for node in graph.sorted_nodes() if setup else ():
            if node in setup and node.inputs and node.inputs[0].node.name not in model.variables:
                session.run(session.graph.get_operation_by_name(node.name))


def as_array(value: Any) -> Array:
    array = np.asarray(value, object) if isinstance(value, bytes) else np.asarray(value)
    # Quantized types come as records with one field.
    return array.view(array.dtype[0]) if array.dtype.names else array


def _reason(error: Exception) -> str:
    """TensorFlow puts the cause among stack traces."""
    lines = tensorflow.message_lines(error)
    noise = ("Graph execution error", "Detected at node", "Node: ")
    return " ".join(line for line in lines if not line.startswith(noise))[:_REASON_LENGTH]
