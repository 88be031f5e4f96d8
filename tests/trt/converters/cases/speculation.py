"""Branches on sizes, whose results differ in shape."""

import tensorflow as tf
from tensorflow.python.ops.cond_v2 import cond_v2

from tests.trt.converters.draw import Dynamic, cases


@cases("StatelessIf", count=4)
def causal_mask(d, op):
    """As the decoders of transformers build it. The two runs take different branches."""
    x = d.tensor([d.size(), Dynamic(1, 5)], d.cycle("float32", "float32", "int32"))
    batch, length = tf.shape(x)[0], tf.shape(x)[1]

    def causal():
        triangle = tf.linalg.band_part(tf.fill([length, length], tf.constant(-9, x.dtype)), 0, -1)
        return tf.tile(triangle[None], [batch, 1, 1]) + x[:, None]

    def plain():
        return tf.tile(x[:, None], [1, d.cycle(1, 7), 1])

    return cond_v2(length > 1, causal, plain) * 2


@cases("StatelessIf", count=5)
def equal_branches(d, op):
    """The fault EQUAL_CHOICES."""
    x = d.tensor(d.cycle([3, 8], [2, Dynamic(2, 5)], [1, 1], [1], []), "float32")
    return cond_v2(tf.reduce_sum(tf.reshape(x, [-1]), 0) > 0, lambda: x + 1, lambda: 1 + x)
