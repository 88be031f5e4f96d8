"""The patterns that become ops of an engine's own."""

import tensorflow as tf

from passes.trt.network.private_ops import BIASED, GELU, NORMALIZE
from tests.trt.converters.draw import cases


@cases(GELU)
def gelu(d, op):
    return tf.nn.gelu(d.tensor(d.shape(1)), approximate=d.number > 1)


@cases(NORMALIZE)
def layer_norm(d, op):
    width = d.cycle(8, 8, 3, 3)
    x = d.tensor([*d.shape(1, 3), width])
    mean, variance = tf.nn.moments(x, [x.shape.rank - 1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, d.array([width]), d.array([width]), 1e-3)


@cases(*BIASED.values())
def biased_convolution(d, op):
    is_depthwise, stride = op != BIASED["Conv2D"], 1 + d.number % 2
    convolve = tf.nn.depthwise_conv2d if is_depthwise else tf.nn.conv2d
    y = convolve(d.tensor([2, 6, 5, 4]), d.array([3, 3, 4, 2]), [1, stride, stride, 1], "SAME")
    return tf.nn.relu6(tf.nn.bias_add(y, d.array([8 if is_depthwise else 2]))) + 1
