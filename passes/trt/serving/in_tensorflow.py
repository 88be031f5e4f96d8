"""A model loaded into stock TensorFlow, with its engines and plugins called through Python."""

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bindings import tensorflow, tensorflow_calls
from passes import formats
from passes.execute.loader import SessionVariables, as_array, is_saved_model, open_session
from passes.execute.variables import Variables, reading
from passes.formats.graphdef import attachments
from passes.formats.variables.uses import VARIABLE_OPS
from passes.ir import Array, DType, GraphpassError, Model, Node, Signature
from passes.ir.copying import copy_model
from passes.ir.semantics import FUNCTIONAL, RETVAL
from passes.ir.traversal import needed_nodes
from passes.ops.tftrt import uses_tftrt
from passes.trt.engines.node import ENGINE_ATTR
from passes.trt.plugins import Unsupported
from passes.trt.plugins.launch import PluginNode
from passes.trt.serving import hooks, shutdown
from passes.trt.serving.program import Accelerated, Program
from passes.trt.serving.services import Services
from passes.trt.serving.statistics import Fallback, FallbackError

Function = Callable[..., list[Array]]

_MOST_ERRORS_KEPT = 64
_RESTORE = ", which is TF-TRT's and has to go through `graphpass trt` first"


class InTensorFlow:
    """Loads on first use, into a Session, which runs the same graph that was converted.

    `is_as_stored` says that nothing has edited the model since it was read.
    """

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
        # Those that programs use, which the Session shares with them.
        self.variables = Variables(model)
        self._lock = threading.Lock()
        self._functions: Mapping[str, Function] | GraphpassError | None = None
        self._errors: deque[GraphpassError] = deque(maxlen=_MOST_ERRORS_KEPT)
        # The Session's context, and the callbacks, to which TensorFlow refers only weakly.
        self._kept: list[object] = []

    def function(self, key: str) -> Function:
        """Takes the signature's inputs and gives its outputs, as NumPy arrays in their order."""
        if self._functions is None:
            tf = tensorflow.library()
            with self._lock:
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

    def _load(self) -> Mapping[str, Function]:
        model = copy_model(self._model)
        accelerated = self._find_accelerated(model)
        is_stored = self._is_as_stored and not accelerated and is_saved_model(model)
        for node in accelerated:  # TensorFlow has no use for the plans.
            node.remove_attr(ENGINE_ATTR)
            node.remove_attr(attachments.NAMES_ATTR)
        self._install_hooks(accelerated)
        folder = formats.origin_of(model).path if is_stored else None
        self._kept.append(opening := open_session(model, folder, with_grappler=True, only_trained=True))
        session = opening.__enter__()  # Closed when this object is collected.
        replica = SessionVariables(session)
        return {key: self._function(key, session, replica) for key in self._signatures}

    def _function(self, key: str, session: Any, replica: SessionVariables) -> Function:
        graph, signature, errors = self._model.graph, self._signatures[key], self._errors
        feeds, fetches = (
            [graph.value(x) for x in side.values()] for side in (signature.inputs, signature.outputs)
        )
        call = tensorflow_calls.SessionCall(session, [v.name for v in feeds], [v.name for v in fetches])
        nodes = needed_nodes(graph, [value.node for value in fetches], feeds)
        called = self._model.reachable_functions(name for node in nodes for name in node.callees)
        inner = [node for name in called for node in self._model.functions.get(name, ())]
        has_variables = any(node.op in VARIABLE_OPS for node in nodes)
        is_updating = any(map(_may_update, (*nodes, *inner)))
        variables, failures = self.variables, (tensorflow.library().errors.OpError, ValueError)
        if key == next(iter(self._signatures)):
            with contextlib.suppress(*failures):  # Its calls will say so, and other signatures may work.
                call.prepare()

        def run(arrays: Sequence[Array], is_nested: bool = False) -> list[Array]:
            try:
                if not has_variables:
                    return [as_array(each) for each in call(arrays, is_nested)]
                with variables.lent_to(replica, is_updating):
                    # A variable may go on using the memory that it is fed.
                    fed = [np.array(each) for each in arrays] if is_updating else arrays
                    return [as_array(each) for each in call(fed, is_nested)]
            except failures as error:
                message = str(getattr(error, "message", error))
                # What a callback raised reaches here only as text.
                if (original := next((x for x in errors.copy() if str(x) in message), None)) is not None:
                    raise type(original)(*original.args) from None
                raise GraphpassError(f"signature {key!r} failed in TensorFlow: {message}") from error

        return run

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


def _may_update(node: Node) -> bool:
    """Whether it may change a variable."""
    if node.op in reading or node.op in FUNCTIONAL or node.op in (RETVAL, "Identity") or "Table" in node.op:
        return False
    takes_reference = node.definition is not None and node.definition.has_refs and node.op not in VARIABLE_OPS
    return takes_reference or any(value.dtype is DType.RESOURCE for value in node.inputs)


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
