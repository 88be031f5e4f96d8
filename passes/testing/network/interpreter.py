"""Run a network's layers in order, holding each result to what TensorRT inferred for it."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from bindings import tensorrt
from passes.testing.network import control, kernels  # noqa: F401 (importing registers the kernels)
from passes.testing.network.layers import KERNELS, Array, Layer, NetworkError, Tensor, read, working_dtype
from passes.testing.network.schedule import Region, Schedule

Observer = Callable[[str, Array], None]

# Their results are elements of their inputs, which need no rounding. NumPy is slow to round to 16 bits.
_MOVING = frozenset({"CONCATENATION", "CONSTANT", "GATHER", "SELECT", "SHUFFLE"})


def evaluate(
    network: tensorrt.Network,
    inputs: Mapping[str, Array],
    observe: Observer | None = None,
    deadline: float = math.inf,
) -> dict[str, Array]:
    """The network's outputs, by name. Inputs must have exactly the declared dtypes.

    Each layer computes in float32 and rounds its result to its tensor's dtype. `observe` is called with
    the layer's name for every such result, on every trip of a loop; it must not change the array.

    Raises NetworkError, also for errors that TensorRT logged and nobody took, and TimeoutError once
    `time.monotonic()` has passed the `deadline`.
    """
    definition = read(network)
    _raise_logged_errors(network)
    values = _bind(definition.inputs, inputs)
    _check_named_dimensions(network, inputs)
    with np.errstate(all="ignore"):
        results = _Interpreter(Schedule(definition), observe, deadline).compute(
            None, definition.outputs, values
        )
    _raise_logged_errors(network)
    return {
        tensor.name: np.array(value, tensor.dtype, order="C")
        for tensor, value in zip(definition.outputs, results)
    }


def _raise_logged_errors(network: tensorrt.Network) -> None:
    if errors := network.take_errors():
        raise NetworkError(f"TensorRT rejects the network: {'; '.join(errors)}")


def _bind(tensors: list[Tensor], inputs: Mapping[str, Array]) -> control.Values:
    names = sorted(tensor.name for tensor in tensors)
    if names != sorted(inputs):
        raise NetworkError(f"the network's inputs are {names}, not {sorted(inputs)}")
    values = {}
    for tensor in tensors:
        value = np.asarray(inputs[tensor.name])
        if value.dtype != tensor.dtype or not tensor.admits(value.shape):
            raise NetworkError(
                f"input {tensor.name!r} is {tensor.dtype} {tensor.shape}, not {value.dtype} {value.shape}"
            )
        values[tensor] = value.astype(working_dtype(tensor.dtype), copy=False)
    return values


def _check_named_dimensions(network: tensorrt.Network, inputs: Mapping[str, Array]) -> None:
    sizes: dict[str, int] = {}
    for native in map(network.definition.get_input, range(network.definition.num_inputs)):
        for axis, size in enumerate(np.shape(inputs[native.name])):
            name = native.get_dimension_name(axis)
            if name and sizes.setdefault(name, size) != size:
                raise NetworkError(f"dimension {name!r} is both {sizes[name]} and {size}")


class _Interpreter:
    def __init__(self, schedule: Schedule, observe: Observer | None, deadline: float) -> None:
        self._schedule, self._observe, self._deadline = schedule, observe, deadline

    def compute(self, region: Region | None, wanted: Iterable[Tensor], values: control.Values) -> list[Array]:
        """Calls itself only through nested loops and conditionals, once for each level."""
        block = self._schedule.block(region, wanted)
        for step, dead in block.steps:
            if time.monotonic() > self._deadline:
                raise TimeoutError("the network interpreter ran out of time")
            if isinstance(step, Region):
                run = control.run_loop if step.is_loop else control.run_conditional
                results = run(step, {tensor: values[tensor] for tensor in step.inputs}, self.compute)
            else:
                results = _run_layer(step, values)
            for tensor, result in zip(step.outputs, results):
                values[tensor] = self._accept(tensor, result)
            for tensor in dead:
                del values[tensor]
        return [values[tensor] for tensor in block.results]

    def _accept(self, tensor: Tensor, result: Any) -> Array:
        layer, value, held_as = tensor.producer, np.asarray(result), working_dtype(tensor.dtype)
        assert layer is not None
        is_same_type = value.dtype == held_as or value.dtype.kind == held_as.kind == "f"
        if not is_same_type or not tensor.admits(value.shape):
            raise layer.error(
                f"it gives {value.dtype} {value.shape}, but TensorRT inferred {tensor.dtype} {tensor.shape}"
            )
        if layer.kind in _MOVING and self._observe is None:
            return value.astype(held_as, copy=False)
        value = value.astype(tensor.dtype, copy=False)
        if self._observe is not None:
            self._observe(layer.name, value)
        return value.astype(held_as, copy=False)


def _run_layer(layer: Layer, values: control.Values) -> list[Array]:
    if layer.kind not in KERNELS:
        raise layer.error("the interpreter does not model this kind of layer")
    try:
        result = KERNELS[layer.kind](layer, *(tensor and values[tensor] for tensor in layer.inputs))
    except (ValueError, IndexError) as error:  # A kernel's refusal, or NumPy's of shapes that do not fit.
        raise layer.error(error) from error
    return list(result) if isinstance(result, tuple) else [result]
