"""Writing a convolution's zero padding as its attributes."""

from typing import Any

import numpy as np

from passes.ir import Array, Node, Shape


def spatial_axes(convolution: Node) -> list[int]:
    return [axis for axis, letter in enumerate(convolution.attr("data_format")) if letter not in "NC"]


def padding_attrs(
    convolution: Node, shape: Shape, dilations: list[int], margins: Array
) -> dict[str, Any] | None:
    """The attributes that pad an input of this shape by `margins`, a pair for each axis; None if none do."""
    axes = spatial_axes(convolution)
    if margins.min() < 0 or np.delete(margins, axes, 0).any():
        return None
    if not margins.any():
        return {"padding": "VALID"}
    kernel, strides = convolution.inputs[1].shape or (), convolution.attr("strides")
    same = [_same(shape[axis], size, strides[axis], dilations[axis]) for axis, size in zip(axes, kernel)]
    # With SAME, TensorFlow's Conv3D on a CPU shifts windows that leave gaps between them.
    leaves_gaps = any(isinstance(size, int) and strides[axis] > size for axis, size in zip(axes, kernel))
    if same == margins[axes].tolist() and not (leaves_gaps and convolution.op == "Conv3D"):
        return {"padding": "SAME"}
    if convolution.op != "Conv2D":
        # Conv3D has no explicit padding, and with oneDNN a depthwise one and a bias abort TensorFlow.
        return None
    return {"padding": "EXPLICIT", "explicit_paddings": margins.reshape(-1).tolist()}


def _same(size: object, kernel: object, stride: int, dilation: int) -> list[int] | None:
    """What SAME pads before and after, if that can be told."""
    if not isinstance(kernel, int) or stride < 1:
        return None
    if isinstance(size, int):
        last_step = size % stride or stride
    elif stride == 1:
        last_step = 1
    else:
        return None
    total = max((kernel - 1) * dilation + 1 - last_step, 0)
    return [total // 2, total - total // 2]
