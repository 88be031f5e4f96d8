"""Generated chains of ops on a tensor of shape [?, ?, 4], each valid for any sizes, empty ones too."""

import tensorflow as tf
from hypothesis import strategies as st

batches = st.integers(0, 3)


def _dense(x):
    batch, length, width = tf.unstack(tf.shape(x))
    flat = tf.matmul(tf.reshape(x, [batch * length, width]), tf.ones([width, 4]))
    return tf.reshape(flat, [batch, length, 4])


def _flatten(x):
    return tf.reshape(x, [-1, 1, tf.shape(x)[-1]])


def _heads(x):
    split = tf.reshape(x, tf.concat([tf.shape(x)[:2], [2, tf.shape(x)[2] // 2]], 0))
    return tf.reshape(tf.transpose(split, [0, 1, 3, 2]), tf.shape(x))


_STEPS = [
    _dense,
    _flatten,
    _heads,
    lambda x: tf.concat([x, x], 0),
    lambda x: tf.tile(x, [1, 2, 1]),
    lambda x: tf.transpose(x, [1, 0, 2]),
    lambda x: tf.reduce_sum(x, 1, keepdims=True),
    lambda x: x + tf.zeros_like(x[:1]) if x.shape[0] == 1 else x[:, ::-1],
    lambda x: x[1:],
    lambda x: x[: tf.shape(x)[0], :2],
    lambda x: x + tf.fill(tf.shape(x), 1.0),
    lambda x: x * tf.cast(tf.size(x) + tf.rank(x), tf.float32),
    lambda x: tf.pad(x, [[0, 0], [0, tf.shape(x)[1]], [0, 0]]),
    lambda x: tf.broadcast_to(tf.reduce_sum(x, 0), tf.shape(x)),
    lambda x: tf.reshape(x, [tf.shape(x)[0] * tf.shape(x)[1], 1, 4]),
    lambda x: tf.reshape(tf.reshape(x, [tf.size(x)]), tf.shape_n([x, x])[1]),
]


@st.composite
def shape_programs(draw):
    """A function of `x` that returns each step's result."""
    steps = draw(st.lists(st.sampled_from(_STEPS), min_size=3, max_size=8))

    def program(x):
        return [x := step(x) for step in steps]

    return program
