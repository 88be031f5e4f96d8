"""Where TensorRT would differ from TensorFlow, fail or crash, a converter declines and says why."""

import numpy as np
import pytest
import tensorflow as tf

from tests.graphs import Traced
from tests.trt.converters.engines import refusals_of

_LEAST = np.iinfo(np.int32).min


def _growing(n):
    shapes = [tf.TensorShape([]), tf.TensorShape([None])]
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.concat([y, y], 0)), [0, n], shapes)


def _appending(x):
    return tf.TensorArray(tf.float32, 0, dynamic_size=True).write(0, x).stack()


def _deconvolving(x):
    kernel = tf.reshape(x[0], [1, 1, 2, 2])
    return tf.nn.conv2d_transpose(tf.reshape(x[0], [1, 1, 2, 2]), kernel, [1, 2, 4, 2], 2)


# x is float32 [?, 4], and n is int32 [2].
REFUSED = {
    "computes in float64": lambda x, n: tf.cast(x, tf.float64) * 2,
    "computes in uint8": lambda x, n: tf.cast(n, tf.uint8) // 3,
    "int8 cannot leave an engine": lambda x, n: tf.cast(n, tf.int8),
    "computes in complex64": lambda x, n: tf.abs(tf.tanh(tf.signal.rfft(x))),
    "more than the sign bit": lambda x, n: tf.bitcast(x, tf.int32) & 1,
    "prime factor": lambda x, n: tf.abs(tf.signal.rfft(x, [2053])),
    "the mask is not constant": lambda x, n: n & n[::-1],
    "divides an integer by zero": lambda x, n: n // [1, 0],
    "quotient overflows": lambda x, n: tf.constant([_LEAST] * 99) // -1,
    "exponent of an integer": lambda x, n: n**n,
    "not a constant power of two": lambda x, n: x % 0.1,
    "a tensor is empty": lambda x, n: x[:, :0] + 1,
    "more than 8 dimensions": lambda x, n: tf.reshape(x, [1] * 8 + [-1]),
    "shape depends on data": lambda x, n: tf.reshape(x, n),
    "slice depends on data": lambda x, n: tf.slice(x, [0, 0], n),
    "list of axes is not constant": lambda x, n: tf.reduce_sum(x, n[0]),
    "which axes have size 1": lambda x, n: tf.squeeze(x),
    "cannot check a shape": lambda x, n: tf.ensure_shape(x, [2, 4]),
    "an index is out of range": lambda x, n: tf.gather(x, [4], axis=1),
    "indices may repeat": lambda x, n: tf.scatter_nd(n[:, None], x[0, :2], [10**6]),
    "is not sorted": lambda x, n: tf.math.top_k(x, 2, sorted=False),
    "makes a diagonal": lambda x, n: tf.einsum("aa->a", x),
    "depends on rounding": lambda x, n: tf.range(x[0, 0], 3.0),
    "may not broadcast": lambda x, n: tf.raw_ops.Equal(x=x, y=x[1:], incompatible_shape_error=False),
    "truncates instead of rounding": lambda x, n: tf.raw_ops.Cast(x=x, DstT=tf.bfloat16, Truncate=True),
    "the filter is not constant": lambda x, n: _deconvolving(x),
    "results of different shapes": lambda x, n: tf.cond(n[0] > 0, lambda: n, lambda: n[:1]),
    "may give results of different": lambda x, n: tf.cond(n[0] > 0, lambda: x, lambda: x[1:]),
    "may change its shape": lambda x, n: _growing(n),
    "loop variable may change": lambda x, n: _growing(x[:, 0]),
    "the list may grow": lambda x, n: _appending(x),
    "state or side effects": lambda x, n: tf.cond(n[0] > 0, lambda: x, lambda: x + tf.random.normal([])),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_declines(reason):
    graph = Traced(REFUSED[reason], {"x": [None, 4]}, x=np.ones((2, 4), np.float32), n=np.int32([2, 4]))
    refusals = refusals_of(graph.load())
    assert any(reason in each for each in refusals.values()), refusals
