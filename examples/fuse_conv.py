"""Fuse Conv2D, BiasAdd and Relu into one op, with its property test: pytest examples/fuse_conv.py"""

import tensorflow as tf

from passes import Declined, Op, register_pass, rule
from passes.testing import Tolerance, assert_equivalent, graphs, shaped

CONV = Op("Conv2D", "x", "w", name="conv", single_use=True, data_format="NHWC")


@register_pass("fuse-conv")
@rule(Op("Relu", Op("BiasAdd", CONV, "bias", single_use=True, data_format="NHWC")))
def fuse_conv(build, x, w, bias, conv):
    """Turn Relu(BiasAdd(Conv2D(x, w), bias)) into TensorFlow's _FusedConv2D."""
    if x.dtype != "float32":
        return Declined("only float32 is fused")
    if x.rank != 4 or w.rank != 4 or x.shape[3] != w.shape[2]:
        return Declined("the convolution may be grouped")
    window = {key: conv.attr(key) for key in ("strides", "padding", "explicit_paddings", "dilations")}
    return build.op("_FusedConv2D", x, w, bias, TArgs=[x.dtype], num_host_args=0, num_args=1,
                    fused_ops=["BiasAdd", "Relu"], **window)  # fmt: skip


@shaped(x=(None, range(3, 7), range(3, 7), "c"), w=(3, 3, "c", "k"), bias=("k",), constants=["w", "bias"])
def layers(x, w, bias):
    convolved = tf.nn.conv2d(x, w, 1, "SAME"), tf.nn.conv2d(x, w, 2, "VALID")
    return [tf.nn.relu(tf.nn.bias_add(y, bias)) for y in convolved]


def test_fuse_conv_keeps_results():
    cases = graphs(layers, dtypes=["float32"], special_values=False)
    assert_equivalent(cases, fuse_conv, tolerance=Tolerance(1e-5))
