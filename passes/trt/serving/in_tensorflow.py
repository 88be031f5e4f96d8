"""A model loaded into stock TensorFlow, with its engines and plugins called through Python."""

import functools
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bindings import tensorflow, tensorflow_calls
from passes import formats
from passes.execute.loader import Function, is_saved_model, loaded_functions
from passes.formats.graphdef import attachments
from passes.ir import GraphpassError, Model, Node, Signature
from passes.ir.copying import copy_model
from passes.ops.tftrt import uses_tftrt
from passes.trt.engines.node import ENGINE_ATTR
from passes.trt.plugins import Unsupported
from passes.trt.plugins.launch import PluginNode
from passes.trt.serving import hooks, shutdown
from passes.trt.serving.cache import Services
from passes.trt.serving.program import Accelerated, Program
from passes.trt.serving.statistics import Fallback, FallbackError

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
        is_stored = self._is_as_stored and not accelerated and is_saved_model(model)
        for node in accelerated:  # TensorFlow has no use for the plans.
            node.remove_attr(ENGINE_ATTR)
            node.remove_attr(attachments.NAMES_ATTR)
        self._install_hooks(accelerated)
        folder = formats.origin_of(model).path if is_stored else None
        self._kept.append(loading := loaded_functions(model, self._signatures, folder))
        return loading.__enter__()  # Closed when this object is collected.

    def _install_hooks(self, accelerated: Accelerated) -> None:
        def host_token(node: Node) -> str | None:
            plugin = accelerated[node]
            if isinstance(plugin, PluginNode) and not tensorflow_calls.knows_op(node.op):
                return self._token(functools.partial(_run_reference, plugin))
            return None

        for graph in dict.fromkeys(node.graph for node in accelerated):
            for island in hooks.islands(graph, accelerated):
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
