"""One way to call a served model."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bindings import tensorflow, tensorflow_calls
from passes import ops
from passes.execute.schedule import NeedsTensorFlow
from passes.ir import DType, Graph, GraphpassError, ShapeAttr, Signature, Value
from passes.ir.errors import suggestion
from passes.trt.runtime import Queue
from passes.trt.serving.cache import Services
from passes.trt.serving.in_tensorflow import InTensorFlow
from passes.trt.serving.inputs import InputPort
from passes.trt.serving.program import Accelerated, Program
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
    gives NumPy arrays. `needs_tensorflow` says why TensorFlow runs it, and is None if it does not.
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
        # NumPy's kernels are slow and few, so they serve only where TensorFlow is absent.
        self._compile = functools.partial(
            Program, graph, feeds, fetches, accelerated, use_numpy=not self._has_tensorflow
        )
        self._program: Program | None = None
        self.needs_tensorflow: str | None = None
        try:
            self._program = self._compile(services)
        except NeedsTensorFlow as reason:
            self.needs_tensorflow = str(reason)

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

    def __call__(self, /, *only_input: Any, **inputs: Any) -> dict[str, Any]:
        if only_input or inputs.keys() != self.inputs.keys():
            inputs = self._by_key(only_input, inputs)
        if tensorflow_calls.is_calling(inputs.values()):
            return self.call_with_tensors(inputs)
        arrays = [port.checked(inputs[name]) for name, port in self._ports.items()]
        on_device = not _ON_HOST.issuperset(map(type, arrays))
        if self._program is not None:
            try:
                return dict(zip(self.outputs, self._program(arrays, on_device)))
            except Fallback as fallback:
                self._services.monitor.check_allowed(fallback)
                if not self._has_tensorflow:
                    return self._call_on_host(
                        functools.partial(self._fall_back_to_numpy, fallback), arrays, on_device
                    )
        elif not self._has_tensorflow:
            raise GraphpassError(
                f"signature {self.key!r} needs TensorFlow, as {self.needs_tensorflow}: {_INSTALL_TENSORFLOW}"
            )
        # TensorFlow retries the engine, counts the fallback and runs the native function.
        return self._call_on_host(self._call_with_arrays, arrays, on_device)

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

    def _call_on_host(self, run: Any, arrays: list[Any], on_device: bool) -> dict[str, Any]:
        if not on_device:
            return dict(zip(self.outputs, run(arrays)))
        with self._queue.job() as scope:
            arrays = scope.to_host([scope.accept(array) for array in arrays])
        results = run(arrays)
        placed = [array if array.dtype == object else self._queue.to_device(array) for array in results]
        return dict(zip(self.outputs, placed))

    @functools.cached_property
    def _queue(self) -> Queue:
        return Queue(self._services.device)

    @functools.cached_property
    def _native_program(self) -> Program:
        return self._compile(None)

    def _fall_back_to_numpy(self, fallback: Fallback, arrays: list[Any]) -> list[Any]:
        try:
            results = self._native_program(arrays)
        except (NeedsTensorFlow, FallbackError) as error:
            raise FallbackError(
                f"{fallback}; the native function needs TensorFlow: {_INSTALL_TENSORFLOW}"
            ) from error
        self._services.monitor.fall_back(fallback)
        return results

    def _call_with_arrays(self, arrays: list[Any]) -> list[Any]:
        tf = tensorflow.library()
        try:
            results = self.call_with_tensors(dict(zip(self.inputs, arrays)))
        except tf.errors.OpError as error:
            raise GraphpassError(f"signature {self.key!r} failed in TensorFlow: {error.message}") from error
        return [np.asarray(results[name].numpy(), spec.dtype.numpy) for name, spec in self.outputs.items()]

    def call_with_tensors(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Runs inside TensorFlow and gives its tensors, whatever the inputs are."""
        tf = tensorflow.library()
        function = self._in_tensorflow.function(self.key)
        tensors = {
            name: tf.convert_to_tensor(inputs[name], int(spec.dtype)) for name, spec in self.inputs.items()
        }
        try:
            results = dict(function(**tensors))
            tensorflow_calls.finish_eager_call()
        except tf.errors.OpError as error:
            if (original := self._in_tensorflow.original_error(error.message)) is None:
                raise
            raise type(original)(*original.args) from error
        if not tf.executing_eagerly():  # Callbacks hide shapes from TensorFlow.
            for name, spec in self.outputs.items():
                if name in results and results[name].shape.is_compatible_with(spec.shape):
                    results[name].set_shape(spec.shape)
        return results


def _spec(value: Value) -> TensorSpec:
    return TensorSpec(value.dtype, ShapeAttr.of(value.shape).dims)


def _names_of(value: Value) -> list[str]:
    return [value.name] if value.index else [value.name, value.node.name]


def _tensorflow_specs(specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    tf = tensorflow.library()
    return {name: tf.TensorSpec(spec.shape, int(spec.dtype), name) for name, spec in specs.items()}
