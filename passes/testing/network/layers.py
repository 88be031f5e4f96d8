"""A network's layers and tensors as read back from TensorRT, and the registry of kernels."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from bindings import tensorrt
from passes.ir.errors import GraphpassError

Array = NDArray[Any]
LayerKernel = TypeVar("LayerKernel", bound=Callable[..., Any])

KERNELS: dict[str, Callable[..., Any]] = {}
_NARROW_FLOATS = frozenset(map(np.dtype, (np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn)))


class NetworkError(GraphpassError):
    """TensorRT would reject the network or its inputs, or the interpreter does not model a layer."""


def kernel(kind: str) -> Callable[[LayerKernel], LayerKernel]:
    """Register what a `LayerType` computes, as `function(layer, *inputs)`.

    An input that is not set is None. Floats of any width arrive as float32, and the caller rounds the
    result. A kernel refuses by raising ValueError.
    """

    def register(function: LayerKernel) -> LayerKernel:
        KERNELS[kind] = function
        return function

    return register


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which values of this one are held and computed."""
    return np.dtype(np.float32) if dtype in _NARROW_FLOATS else dtype


def axes_of(mask: int) -> tuple[int, ...]:
    return tuple(axis for axis in range(mask.bit_length()) if mask >> axis & 1)


def along(vector: Array, axis: int, rank: int) -> Array:
    """The vector, shaped to broadcast along one axis."""
    shape = [1] * rank
    shape[axis] = vector.size
    return vector.reshape(shape)


@dataclass(eq=False, slots=True)
class Tensor:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # As TensorRT inferred it: -1 where only a run can tell.
    producer: "Layer | None" = None

    def admits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(a in (-1, b) for a, b in zip(self.shape, shape))


@dataclass(eq=False, slots=True)
class Layer:
    name: str
    kind: str
    native: Any  # The ILayer, downcast so that its attributes can be read.
    network: tensorrt.Network
    inputs: list[Tensor | None] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    def input(self, index: int) -> Tensor:
        tensor = self.inputs[index] if index < len(self.inputs) else None
        if tensor is None:
            raise self.error(f"input {index} is not set")
        return tensor

    def weights(self, attribute: str) -> Array:
        """A weights attribute as a flat array, in its working dtype."""
        array = self.network.array(getattr(self.native, attribute))
        return array.astype(working_dtype(array.dtype), copy=False)

    def integers(self, attribute: str, override: Array | None = None) -> tuple[int, ...]:
        """A `Dims` attribute, or the values of the shape tensor that takes its place."""
        values = tensorrt.dims(getattr(self.native, attribute)) if override is None else override.tolist()
        if values is None:
            raise ValueError(f"{attribute} is not set")
        return tuple(values)

    def error(self, complaint: object) -> NetworkError:
        return NetworkError(f"{self.kind} layer {self.name!r}: {complaint}")


@dataclass(slots=True)
class Definition:
    inputs: list[Tensor]
    layers: list[Layer]
    outputs: list[Tensor]


def read(network: tensorrt.Network) -> Definition:
    """The network's wiring and inferred types. Raises NetworkError if TensorRT finds fault with it."""
    definition = network.definition
    # Keyed by TensorRT's wrapper, which is the same object for as long as one is held.
    tensors: dict[Any, Tensor] = {}

    def tensor_of(native: Any) -> Tensor:
        if native not in tensors:
            shape = tensorrt.shape_of(native)
            if shape is None:
                reason = "; ".join(network.take_errors()) or "it has no shape"
                raise NetworkError(f"TensorRT rejects tensor {native.name!r}: {reason}")
            try:
                tensors[native] = Tensor(native.name, tensorrt.numpy_dtype(native.dtype), shape)
            except ValueError as error:
                raise NetworkError(f"tensor {native.name!r} is not modelled: {error}") from error
        return tensors[native]

    layers = []
    for index in range(definition.num_layers):
        layer = _downcast(definition.get_layer(index), network)
        for native in map(layer.native.get_input, range(layer.native.num_inputs)):
            layer.inputs.append(None if native is None else tensor_of(native))
        for native in map(layer.native.get_output, range(layer.native.num_outputs)):
            layer.outputs.append(tensor_of(native))
            layer.outputs[-1].producer = layer
        layers.append(layer)
    return Definition(
        [tensor_of(definition.get_input(index)) for index in range(definition.num_inputs)],
        layers,
        [tensor_of(definition.get_output(index)) for index in range(definition.num_outputs)],
    )


def _downcast(native: Any, network: tensorrt.Network) -> Layer:
    trt = tensorrt.library()
    # Pooling and activation layers hide `type` behind an attribute of their own.
    kind = trt.ILayer.type.__get__(native).name
    native.__class__ = _layer_classes(trt).get(kind.replace("_", ""), type(native))
    return Layer(native.name, kind, native, network)


@functools.cache
def _layer_classes(trt: Any) -> dict[str, type]:
    """Classes by `LayerType` without underscores: "CONDITIONALINPUT" is IIfConditionalInputLayer."""
    return {
        name[1:].removeprefix("If").removesuffix("Layer").upper(): getattr(trt, name)
        for name in dir(trt)
        if name.endswith("Layer")
    }
