"""Convolutions: plain, grouped, depthwise, dilated and transposed, in one to three dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bindings.stablehlo import Operation
from passes.ir import Value
from passes.stablehlo.emitter import Size, require, same
from passes.stablehlo.ops.products import product_type
from passes.stablehlo.ops.shapes import reversed_along
from passes.stablehlo.ops.slicing import dilated, padded
from passes.stablehlo.padding import named_padding, padding_of
from passes.stablehlo.translate import Scope, dtype_of, lowers
from passes.stablehlo.views import View, cast, dense


@dataclass(frozen=True)
class _Convolution:
    """With channels last, and two or three spatial axes."""

    x: Value
    kernel: Value
    strides: list[int]
    padding: list[tuple[Size, Size]]
    input_dilations: list[int]
    dilations: list[int]
    groups: int

    def kernel_sizes(self) -> list[int]:
        sizes = [size for size in self.kernel.shape or () if isinstance(size, int)]
        require(len(sizes) == self.kernel.rank, "the size of its kernel is known only at run time")
        return sizes


@lowers("convolution", "dynamic_conv")
def convolution(scope: Scope, op: Operation, x: View, kernel: View, padding: View | None = None) -> View:
    attrs, result = op.attrs, dtype_of(op.results[0])
    rank = len(attrs["input_spatial_dimensions"])
    require(rank <= 3, "it has more than three spatial axes")
    require(attrs["batch_group_count"] == 1, "it groups the batch, as the gradient of a kernel does")
    require(result.is_floating, "its elements are not real numbers")
    dtype = product_type(result, x, kernel)
    flipped = [
        axis
        for axis, flag in zip(attrs["kernel_spatial_dimensions"], attrs.get("window_reversal", ()))
        if flag
    ]
    # TensorFlow has no convolution of fewer than two axes.
    units = [None] * (2 - rank)

    def images(side: str) -> list[int | None]:
        batch, feature = attrs[f"{side}_batch_dimension"], attrs[f"{side}_feature_dimension"]
        return [batch, *units, *attrs[f"{side}_spatial_dimensions"], feature]

    def steps(name: str) -> list[int]:
        return [1] * len(units) + (attrs.get(name) or [1] * rank)

    channels = attrs["kernel_input_feature_dimension"], attrs["kernel_output_feature_dimension"]
    kernel = reversed_along(scope, cast(scope, kernel, dtype), flipped)
    conv = _Convolution(
        dense(scope, cast(scope, x, dtype), images("input")),
        dense(scope, kernel, [*units, *attrs["kernel_spatial_dimensions"], *channels]),
        steps("window_strides"),
        [*[(0, 0)] * len(units), *padding_of(scope, op, rank, padding)],
        steps("lhs_dilation"),
        steps("rhs_dilation"),
        attrs["feature_group_count"],
    )
    is_transposed = max(conv.input_dilations) > 1 and max(*conv.strides, *conv.dilations, conv.groups) == 1
    value = _transposed(scope, conv) if is_transposed else _forward(scope, conv)
    return cast(scope, View.of(value, images("output")), result)


def _padded(scope: Scope, x: Value, padding: Sequence[tuple[Size, Size]]) -> Value:
    lows, highs = zip((0, 0), *padding, (0, 0))
    return dense(scope, padded(scope, View.of(x), View.of(scope.constant(0, x.dtype)), lows, highs))


def _dilated(scope: Scope, x: Value, rates: Sequence[int]) -> Value:
    zero = View.of(scope.constant(0, x.dtype))
    return dense(scope, dilated(scope, View.of(x), zero, [rate - 1 for rate in rates]))


def _forward(scope: Scope, conv: _Convolution) -> Value:
    is_3d = len(conv.strides) == 3
    if is_3d:
        # A CPU cannot dilate a Conv3D.
        conv = replace(conv, kernel=_dilated(scope, conv.kernel, conv.dilations), dilations=[1, 1, 1])
    x, (*window, depth, width) = _dilated(scope, conv.x, [1, *conv.input_dilations]), conv.kernel_sizes()
    spans = [(size - 1) * rate + 1 for size, rate in zip(window, conv.dilations)]
    attrs: dict[str, Any] = {"strides": [1, *conv.strides, 1], "dilations": [1, *conv.dilations, 1]}
    amounts = [amount for pair in conv.padding for amount in pair]
    if name := named_padding(scope.sizes(x)[1:-1], spans, conv.strides, conv.padding):
        attrs["padding"] = name
    elif not is_3d and all(isinstance(amount, int) and amount >= 0 for amount in amounts):
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *amounts, 0, 0]}
    else:
        x, attrs["padding"] = _padded(scope, x, conv.padding), "VALID"
    if is_3d:
        return _grouped_3d(scope, x, conv.kernel, conv.groups, attrs)
    # A CPU runs the other depthwise convolutions only as grouped ones.
    if depth == 1 < conv.groups and len(set(conv.strides)) == 1 == max(conv.dilations):
        kernel = scope.reshape(conv.kernel, [*window, conv.groups, width // conv.groups])
        return scope.op("DepthwiseConv2dNative", x, kernel, **attrs)
    return scope.op("Conv2D", x, conv.kernel, **attrs)


def _grouped_3d(scope: Scope, x: Value, kernel: Value, groups: int, attrs: dict[str, Any]) -> Value:
    if groups == 1:
        return scope.op("Conv3D", x, kernel, **attrs)
    inputs, kernels = (scope.multi_op("Split", 4, each, num_split=groups) for each in (x, kernel))
    return scope.op("ConcatV2", *(scope.op("Conv3D", *pair, **attrs) for pair in zip(inputs, kernels)), 4)


def _transposed(scope: Scope, conv: _Convolution) -> Value:
    """A convolution of an input with gaps is the gradient of a strided one, with the kernel flipped."""
    (*window, _, width), strides, rank = conv.kernel_sizes(), conv.input_dilations, len(conv.strides)
    kernel = reversed_along(scope, View.of(conv.kernel), range(rank)).picked([*range(rank), rank + 1, rank])
    # What VALID and SAME leave out of the full result on each side.
    crops = [
        (scope.subtract(size - 1, low), scope.subtract(size - 1, high))
        for size, (low, high) in zip(window, conv.padding)
    ]
    excess = [max(size - stride, 0) for size, stride in zip(window, strides)]
    is_same = all(
        same(low, total // 2) and same(high, size - stride - total // 2)
        for (low, high), total, size, stride in zip(crops, excess, window, strides)
    )
    batch, *sizes, _ = scope.sizes(conv.x)
    full = [
        scope.add(scope.product([size, stride]), 0 if is_same else span - stride)
        for size, stride, span in zip(sizes, strides, window)
    ]
    name, shape = (
        "Conv2DBackpropInput" if rank == 2 else "Conv3DBackpropInputV2",
        scope.vector([batch, *full, width]),
    )
    attrs = {"strides": [1, *strides, 1], "padding": "SAME" if is_same else "VALID"}
    value = scope.op(name, shape, dense(scope, kernel), conv.x, **attrs)
    if is_same:
        return value
    return _padded(scope, value, [(scope.subtract(0, low), scope.subtract(0, high)) for low, high in crops])
