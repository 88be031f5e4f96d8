"""The patterns that become ops of an engine's own."""

import tensorflow as tf

from passes.trt.fusions.ops import GELU, NORMALIZE
from tests.trt.converters.draw import cases


@cases(GELU)
def gelu(d, op):
    return tf.nn.gelu(d.tensor(d.shape(1)), approximate=d.number > 1)


@cases(NORMALIZE)
def layer_norm(d, op):
    x = d.tensor([*d.shape(1, 3), 8])
    mean, variance = tf.nn.moments(x, [x.shape.rank - 1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, d.array([8]), d.array([8]), 1e-3)
