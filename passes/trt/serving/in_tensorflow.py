"""A model loaded into stock TensorFlow, with its engines and plugins called through Python."""

import functools
import os
import tempfile
import threading
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bindings import tensorflow, tensorflow_calls
from passes import formats
from passes.formats import attachments
from passes.formats.editing import copy_model
from passes.ir import Graph, GraphpassError, Model, Node, ShapeAttr, Signature, Tensor, Value
from passes.ir.node import FED
from passes.trt.engine_node import ENGINE_ATTR
from passes.trt.plugins import Unsupported
from passes.trt.plugins.launch import PluginNode
from passes.trt.serving import hooks, shutdown
from passes.trt.serving.cache import Services
from passes.trt.serving.program import Accelerated, Program, needed_nodes
from passes.trt.serving.statistics import Fallback, FallbackError
from passes.trt.tftrt.restore import uses_tftrt

Function = Callable[..., Mapping[str, Any]]

_TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")
_NOT_AT_HAND = ("Placeholder", FED, "RestoreV2")
_MOST_ERRORS_KEPT = 64
_RESTORE = ", which is TF-TRT's and has to go through `graphpass trt` first"


class InTensorFlow:
    """Loads on first use. `is_as_stored` says that nothing has edited the model since it was read."""

    def __init__(
        self,
        model: Model,
        signatures: Mapping[str, Signature],
        find_accelerated: Callable[[Model], Accelerated],
        services: Services,
        *,
        is_as_stored: bool,
    ) -> None:
        self._model, self._signatures = model, signatures
        self._find_accelerated, self._services = find_accelerated, services
        self._is_as_stored = is_as_stored
        self._lock = threading.Lock()
        self._functions: Mapping[str, Function] | GraphpassError | None = None
        self._errors: deque[GraphpassError] = deque(maxlen=_MOST_ERRORS_KEPT)
        # TensorFlow refers only weakly to callbacks, variables and tables.
        self._kept: list[object] = []

    def function(self, key: str) -> Function:
        """The signature as a concrete function."""
        if self._functions is None:
            tf = tensorflow.library()
            with self._lock, tf.init_scope():
                if self._functions is None:
                    try:
                        self._functions = self._load()
                    except (tf.errors.OpError, GraphpassError, RuntimeError, TypeError, ValueError) as error:
                        advice = _RESTORE if uses_tftrt(self._model) else ""
                        self._functions = GraphpassError(f"TensorFlow cannot load the model{advice}: {error}")
                        raise self._functions from error
        if isinstance(self._functions, GraphpassError):
            raise GraphpassError(str(self._functions))
        return self._functions[key]

    def original_error(self, message: str) -> GraphpassError | None:
        """What a callback raised, given the text of the error that TensorFlow made of it."""
        return next((error for error in self._errors.copy() if str(error) in message), None)

    def _load(self) -> Mapping[str, Function]:
        model = copy_model(self._model)
        accelerated = self._find_accelerated(model)
        source = None if model.origin is None else formats.source_of(model)
        is_saved_model = source is not None and source.saved_model is not None
        tags = list(source.tags) if source else []
        if source and source.path and is_saved_model and self._is_as_stored and not accelerated:
            return self._load_saved_model(source.path, tags)
        for node in accelerated:  # TensorFlow has no use for the plans.
            node.remove_attr(ENGINE_ATTR)
            node.remove_attr(attachments.NAMES_ATTR)
        self._install_hooks(accelerated)
        if not is_saved_model:
            return self._load_graph(model)
        # Only a SavedModel's own loader restores its tables, assets and variables.
        self._kept.append(folder := tempfile.TemporaryDirectory(prefix="graphpass-"))
        model.save(path := Path(folder.name, "model"))
        return self._load_saved_model(path, tags)

    def _install_hooks(self, accelerated: Accelerated) -> None:
        def host_token(node: Node) -> str | None:
            plugin = accelerated[node]
            if isinstance(plugin, PluginNode) and not tensorflow_calls.knows_op(node.op):
                return self._token(functools.partial(_run_reference, plugin))
            return None

        for graph in dict.fromkeys(node.graph for node in accelerated):
            here = [node for node in accelerated if node.graph is graph]
            plugins = {node for node in here if isinstance(accelerated[node], PluginNode)}
            for island in hooks.islands(graph, set(here) - plugins, plugins):
                inputs, outputs = hooks.boundary(island)
                program = Program(graph, inputs, outputs, accelerated, self._services, members=island)
                unused = [np.empty(0, value.dtype.numpy) for value in outputs]
                hooks.install(
                    island, self._token(_island_callback(program, self._services, unused)), host_token
                )

    def _token(self, callback: Callable[..., list[Any]]) -> str:
        """The name by which a PyFunc node calls it."""
        tf = tensorflow.library()
        errors, callbacks = self._errors, shutdown.callbacks()

        def remembering_errors(*inputs: Any) -> list[Any]:
            try:
                with callbacks.running():
                    return callback(*inputs)
            except GraphpassError as error:
                errors.append(type(error)(*error.args))  # Without the traceback, which holds arrays.
                raise

        with tf.Graph().as_default() as holder:
            tf.numpy_function(remembering_errors, [], [])
        self._kept.append(holder)
        return str(holder.get_operations()[-1].get_attr("token").decode())

    def _load_saved_model(self, path: Path, tags: list[str]) -> Mapping[str, Function]:
        loaded = tensorflow.library().saved_model.load(os.fspath(path), tags)
        self._kept.append(loaded)
        return dict(loaded.signatures)

    def _load_graph(self, model: Model) -> Mapping[str, Function]:
        graph = model.graph
        _give_resources_private_names(graph)
        fetched = [
            graph.value(name).node for each in self._signatures.values() for name in each.outputs.values()
        ]
        needed = set(needed_nodes(graph, fetched, ()))
        initializers = [node for node in graph if _fills_tables(node, needed)]
        initializers += [
            _assign(node, model.variables[node.name])
            for node in graph
            if node in needed and node.name in model.variables
        ]
        if initializers:
            self._kept.append(initialize := _import(graph, {}, {}, initializers))
            initialize()
        return {
            key: _import(
                graph,
                {name: graph.value(tensor) for name, tensor in signature.inputs.items()},
                {name: graph.value(tensor) for name, tensor in signature.outputs.items()},
            )
            for key, signature in self._signatures.items()
        }


def _island_callback(program: Program, services: Services, unused: list[Any]) -> Callable[..., list[Any]]:
    def run(*inputs: Any) -> list[Any]:
        try:
            return [np.True_, *program(inputs)]
        except Fallback as fallback:
            services.monitor.fall_back(fallback)
            return [np.False_, *unused]

    return run


def _run_reference(plugin: PluginNode, *inputs: Any) -> list[Any]:
    try:
        return plugin.on_host([np.asarray(array) for array in inputs])
    except Unsupported as error:
        raise FallbackError(f"node {plugin.name!r}: TensorFlow has no such op, and {error}") from error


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
