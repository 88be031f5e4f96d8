"""Reductions of work that reads one computed tensor at two places. Only a GPU can get these wrong."""

import tensorflow as tf

from tests.trt.converters.draw import cases


def _overlaps(boxes):
    low, high = boxes[..., :2], boxes[..., :2] + boxes[..., 2:]
    area = boxes[..., 2] * boxes[..., 3]
    sides = tf.minimum(high[:, :, None], high[:, None]) - tf.maximum(low[:, :, None], low[:, None])
    common = tf.maximum(sides[..., 0], 0) * tf.maximum(sides[..., 1], 0)
    return common / (area[:, :, None] + area[:, None] - common)


def _distances(x):
    squares = tf.reduce_sum(x * x, 2, keepdims=True)
    return squares * 2 + tf.transpose(squares, [0, 2, 1])


def _with_its_transpose(x):
    y = tf.exp(x[..., :1] - x[:, None, :, 1])
    return y * y * tf.transpose(y, [0, 2, 1])


def _differences(x):
    y = tf.exp(x[..., :1] - x[:, None, :, 1])
    return y[:, 1:] * 2 - y[:, :-1]


FORMS = [_overlaps, _distances, _with_its_transpose, _differences]


@cases("Sum", count=8)
def two_reads(d, op):
    x = d.tensor([2, 32, 4], low=0.125, high=1, exact=True)
    return tf.reduce_sum(d.cycle(*FORMS)(x), [2] if d.number < 4 else [1, 2])
