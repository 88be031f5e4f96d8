"""Which layers the installed TensorRT builds in INT8 on this machine, found by building small ones."""

import contextlib
import enum
import functools
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from bindings import tensorrt

_CHANNELS = 16
_STDERR = 2


class LayerKind(enum.Enum):
    MATRIX = "matrix products"
    CONVOLUTION = "convolutions"
    CONVOLUTION_3D = "3-D convolutions"
    DEPTHWISE = "depthwise convolutions"
    TRANSPOSED = "transposed convolutions"
    TRANSPOSED_3D = "transposed 3-D convolutions"


@functools.cache
def refusal(kind: LayerKind) -> str | None:
    """Why such layers cannot be INT8 here; None if they can."""
    try:
        with _stderr_closed():
            _network(kind).build()
    except tensorrt.BuildError as error:
        # RTX 1.4 asks the GPU about any network with a Quantize layer, although it builds others without.
        condition = " without a GPU" if "Cuda Runtime" in str(error) else ""
        return f"{tensorrt.version()} cannot build {kind.value} in INT8{condition}"
    return None


def _network(kind: LayerKind) -> tensorrt.Network:
    trt, network = tensorrt.library(), tensorrt.Network()
    layers = network.definition

    def ones(*shape: int) -> Any:
        return layers.add_constant(shape, network.weights(np.ones(shape, np.float16))).get_output(0)

    def quantized(tensor: Any, scale: Any, axis: int) -> Any:
        for add, dtype in ((layers.add_quantize, np.int8), (layers.add_dequantize, np.float16)):
            layer = add(tensor, scale, tensorrt.dtype_of(dtype))
            layer.axis, tensor = axis, layer.get_output(0)
        return tensor

    window = () if kind is LayerKind.MATRIX else (3,) * (3 if kind.name.endswith("3D") else 2)
    groups = _CHANNELS if kind is LayerKind.DEPTHWISE else 1
    is_transposed = kind in (LayerKind.TRANSPOSED, LayerKind.TRANSPOSED_3D)
    x = quantized(layers.add_input("x", tensorrt.dtype_of(np.float16), (2, _CHANNELS, *window)), ones(), 0)
    weights = ones(_CHANNELS, _CHANNELS // groups, *window)
    weights = quantized(weights, ones(_CHANNELS), int(is_transposed or not window))
    if window:
        add = layers.add_deconvolution_nd if is_transposed else layers.add_convolution_nd
        product = add(x, _CHANNELS, window, trt.Weights(), trt.Weights())
        product.set_input(1, weights)
        product.num_groups = groups
    else:
        product = layers.add_matrix_multiply(x, trt.MatrixOperation.NONE, weights, trt.MatrixOperation.NONE)
    layers.mark_output(product.get_output(0))
    return network


@contextlib.contextmanager
def _stderr_closed() -> Iterator[None]:
    """TensorRT's compiler prints its refusal as an "Internal Error", past the logger."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.callback(os.close, kept := os.dup(_STDERR))
            stack.callback(os.dup2, kept, _STDERR)
            os.dup2(stack.enter_context(open(os.devnull, "wb")).fileno(), _STDERR)
        yield
