"""One way to call a served model."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bindings import tensorflow, tensorflow_calls
from passes import formats, ops
from passes.execute.loader import is_saved_model
from passes.execute.schedule import NeedsTensorFlow
from passes.formats.meta_graph.collections import tensor_names
from passes.ir import DType, Graph, GraphpassError, Model, ShapeAttr, Signature, Value
from passes.ir.errors import suggestion
from passes.trt.runtime import Queue
from passes.trt.serving import shutdown
from passes.trt.serving.host_steps import CheckError, HostOpDeclined
from passes.trt.serving.in_tensorflow import InTensorFlow
from passes.trt.serving.inputs import InputPort
from passes.trt.serving.program import Accelerated, Program
from passes.trt.serving.services import Services
from passes.trt.serving.statistics import Fallback, FallbackError

_ON_HOST = frozenset({np.ndarray})
_INSTALL_TENSORFLOW = "pip install 'graphpass[tf]'"


class TensorSpec(NamedTuple):
    """None is a size, or in place of the shape a rank, that is not known."""

    dtype: DType
    shape: tuple[int | None, ...] | None


class ServedSignature:
    """Call it with the inputs by name; it gives a dict of outputs. Safe from many threads.

    TensorFlow tensors give TensorFlow tensors, device arrays give DeviceArrays, and anything else
    gives NumPy arrays. `needs_tensorflow` says why it cannot run without TensorFlow, or is None.
    """

    # Tells AutoGraph to call it as it is, inside a tf.function.
    autograph_info__ = None

    def __init__(
        self,
        key: str,
        signature: Signature,
        graph: Graph,
        accelerated: Accelerated,
        services: Services,
        in_tensorflow: InTensorFlow,
    ) -> None:
        self.key = key
        self._services = services
        self._in_tensorflow = in_tensorflow
        self._is_accelerated = bool(accelerated)
        self._has_tensorflow = tensorflow.is_installed()
        feeds, fetches = (
            [*map(graph.value, side.values())] for side in (signature.inputs, signature.outputs)
        )
        ops.infer_shapes(graph)
        self.inputs = dict(zip(signature.inputs, map(_spec, feeds)))
        self.outputs = dict(zip(signature.outputs, map(_spec, fetches)))
        self._ports = {name: InputPort(name, *spec) for name, spec in self.inputs.items()}
        self._aliases = {
            alias: name for name, value in zip(self.inputs, feeds) for alias in _names_of(value)
        } | {name: name for name in self.inputs}
        self._composites = _composites(graph.model, key)
        self._compile = functools.partial(
            Program, graph, feeds, fetches, accelerated, state=in_tensorflow.variables
        )
        self._program: Program | None = None
        self.needs_tensorflow: str | None = None
        try:
            program = self._compile(services)
        except NeedsTensorFlow as reason:
            self.needs_tensorflow = str(reason)
        else:
            if not (self._has_tensorflow and program.is_slower_than_tensorflow):
                self._program = program
            elif len(graph.model.signatures) <= 1:
                in_tensorflow.function(key)  # So that the first call does not wait for it.

    def __repr__(self) -> str:
        return f"<signature {self.key}({', '.join(self.inputs)}) -> {', '.join(self.outputs)}>"

    @property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, Any]]:
        """As TensorFlow's signatures have it."""
        return (), _tensorflow_specs(self.inputs)

    @property
    def structured_outputs(self) -> dict[str, Any]:
        """As TensorFlow's signatures have it."""
        return _tensorflow_specs(self.outputs)

    def prepare(self) -> str | None:
        """Loads TensorFlow now if every call will need it. Returns why engines cannot run here, or None."""
        reason = None
        if self._is_accelerated:
            try:
                with self._services.backend.scope():
                    pass
            except Fallback as fallback:
                self._services.monitor.check_allowed(fallback)
                reason = str(fallback)
        if self._has_tensorflow and (reason is not None or self._program is None):
            self._in_tensorflow.function(self.key)
        return reason

    def __call__(self, /, *only_input: Any, **inputs: Any) -> dict[str, Any]:
        if only_input or inputs.keys() != self.inputs.keys():
            inputs = self._by_key(only_input, inputs)
        if tensorflow_calls.is_calling(inputs.values()):
            return self.call_with_tensors(inputs)
        return dict(zip(self.outputs, self._run([inputs[name] for name in self._ports])))

    def _run(
        self, inputs: Sequence[Any], is_nested: bool = False, wanted: Sequence[int] | None = None
    ) -> list[Any]:
        """`is_nested` says that a TensorFlow op is calling, and `wanted` has the positions of outputs."""
        arrays = [port.checked(value) for port, value in zip(self._ports.values(), inputs)]
        on_device = not _ON_HOST.issuperset(map(type, arrays))
        declined = None
        if (program := self._program) is not None:
            try:
                return program(arrays, on_device, wanted)
            except Fallback as fallback:
                self._services.monitor.check_allowed(fallback)
                if not self._has_tensorflow:
                    return self._on_host(
                        functools.partial(self._fall_back_to_numpy, fallback, wanted), arrays, on_device
                    )
            except HostOpDeclined as reason:
                if not self._has_tensorflow:
                    raise FallbackError(str(reason)) from reason
                declined = str(reason)
        elif not self._has_tensorflow:
            raise GraphpassError(
                f"signature {self.key!r} needs TensorFlow, as {self.needs_tensorflow}: {_INSTALL_TENSORFLOW}"
            )
        # TensorFlow retries an engine that could not run, counts the fallback and runs the native function.
        function = self._in_tensorflow.function(self.key)
        results = self._on_host(functools.partial(function, is_nested=is_nested), arrays, on_device)
        if declined is not None:  # The inputs were good, so it is the kernel that falls short.
            self._program, self.needs_tensorflow = None, declined
        return results if wanted is None else [results[at] for at in wanted]

    def _by_key(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        if positional:
            if named or len(positional) != 1 or len(self.inputs) != 1:
                raise GraphpassError(f"signature {self.key!r} takes its inputs by name: {list(self.inputs)}")
            return dict(zip(self.inputs, positional))
        for name in named.keys() - self._aliases.keys():
            raise GraphpassError(
                f"signature {self.key!r} has no input {name!r}.{suggestion(name, self.inputs)}"
            )
        inputs = {self._aliases[name]: value for name, value in named.items()}
        if len(inputs) < len(named):
            raise GraphpassError(f"signature {self.key!r} was given an input twice, among {list(named)}")
        if missing := [name for name in self.inputs if name not in inputs]:
            raise GraphpassError(f"signature {self.key!r} also needs the inputs {missing}")
        return inputs

    def _on_host(
        self, run: Callable[[list[Any]], list[Any]], arrays: list[Any], on_device: bool
    ) -> list[Any]:
        if not on_device:
            return run(arrays)
        with self._queue.scope() as scope:
            arrays = scope.to_host([scope.accept(array) for array in arrays])
        return [array if array.dtype == object else self._queue.to_device(array) for array in run(arrays)]

    @functools.cached_property
    def _queue(self) -> Queue:
        return Queue(self._services.device)

    @functools.cached_property
    def _native_program(self) -> Program:
        return self._compile(None)

    def _fall_back_to_numpy(
        self, fallback: Fallback, wanted: Sequence[int] | None, arrays: list[Any]
    ) -> list[Any]:
        try:
            results = self._native_program(arrays, wanted=wanted)
        except (NeedsTensorFlow, HostOpDeclined) as error:
            raise FallbackError(
                f"{fallback}; the native function needs TensorFlow: {_INSTALL_TENSORFLOW}"
            ) from error
        self._services.monitor.fall_back(fallback)
        return results

    def call_with_tensors(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Gives TensorFlow's tensors and raises its errors, whatever the inputs are."""
        tf = tensorflow.library()
        tensors = [tf.convert_to_tensor(inputs[name], int(spec.dtype)) for name, spec in self.inputs.items()]
        types = [tf.as_dtype(int(spec.dtype)) for spec in self.outputs.values()]
        if tf.executing_eagerly():
            try:
                arrays = self._run([tensor.numpy() for tensor in tensors])
            except CheckError as error:
                raise tf.errors.InvalidArgumentError(None, None, str(error)) from error
            except GraphpassError as error:
                if isinstance(error.__cause__, tf.errors.OpError):
                    raise error.__cause__ from None
                raise
            tensors = [*map(tf.convert_to_tensor, arrays, types)]
        else:
            shutdown.callbacks()  # Registers the wait at exit before any call is in flight.
            tensors = tf.nest.flatten(tf.numpy_function(self._callback, tensors, types))
            for tensor, spec in zip(tensors, self.outputs.values()):
                tensor.set_shape(spec.shape)
        results = dict(zip(self.outputs, tensors))
        for name, (info, parts) in self._composites.items():
            results[name] = tensorflow_calls.composite(info, [results.pop(part) for part in parts])
        return results

    def _callback(self, *inputs: Any) -> Any:
        try:
            with shutdown.callbacks().running():
                return self._run(inputs, is_nested=True)
        except FallbackError:
            raise
        except GraphpassError as error:  # TensorFlow makes this an InvalidArgumentError.
            raise ValueError(str(error)) from error


def call_for(signature: ServedSignature, keys: Sequence[str], /, **inputs: Any) -> dict[str, Any]:
    """Only these outputs, so that the others stay on the GPU. The caller has checked all the names."""
    wanted = [*map([*signature.outputs].index, keys)]
    return dict(zip(keys, signature._run([inputs[name] for name in signature.inputs], wanted=wanted)))


def _composites(model: Model, key: str) -> dict[str, tuple[bytes, list[str]]]:
    """For each sparse or ragged output, its TensorInfo and the keys of its components."""
    meta = formats.origin_of(model).meta if is_saved_model(model) else None
    if meta is None or key not in meta.proto.signature_def:
        return {}
    found = {
        name: (info.SerializeToString(), [name + suffix for suffix in tensor_names(info)])
        for name, info in meta.proto.signature_def[key].outputs.items()
        if not info.name
    }
    outputs = model.signatures[key].outputs
    return {name: each for name, each in found.items() if all(part in outputs for part in each[1])}


def _spec(value: Value) -> TensorSpec:
    return TensorSpec(value.dtype, ShapeAttr.of(value.shape).dims)


def _names_of(value: Value) -> list[str]:
    return [value.name] if value.index else [value.name, value.node.name]


def _tensorflow_specs(specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    tf = tensorflow.library()
    return {name: tf.TensorSpec(spec.shape, int(spec.dtype), name) for name, spec in specs.items()}
