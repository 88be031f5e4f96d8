"""Calls, conditionals, loops and TensorLists."""

import numpy as np
import tensorflow as tf
from keras.src.backend.tensorflow.rnn import rnn

from tests.trt.converters.draw import Dynamic, cases, raw


def _traced(function, *examples):
    return tf.function(function, autograph=False).get_concrete_function(
        *map(tf.TensorSpec.from_tensor, examples)
    )


def _add_library(*functions):
    for function in functions:
        function.add_to_graph()
    return functions


@cases("PartitionedCall", "StatefulPartitionedCall", count=2)
def call(d, op):
    x = d.tensor([d.size(), 3])
    inner = tf.function(lambda y: tf.tanh(y) * 2, autograph=False)
    (outer,) = _add_library(_traced(lambda y: (tf.reshape(inner(y), [3, tf.shape(y)[0]]), y + 1), x))
    return raw(op, [x], [tf.float32] * 2, outer)


@cases("If", "StatelessIf")
def two_branches(d, op):
    x = d.tensor([d.size(), 3])
    condition = d.fed(d.cycle([True], [False, True], [np.int32(0)], [np.float32(2), np.float32(0)]))
    weights = d.array([3, 3])
    branches = _add_library(_traced(lambda y: (y @ weights, 1), x), _traced(lambda y: (y, 2), x))
    shapes = [x.shape, []]
    return raw(op, condition, [x], [tf.float32, tf.int32], *branches, output_shapes=shapes)


@cases("Case", "StatelessCase")
def numbered_branches(d, op):
    x, index = d.tensor([d.size(), 3]), d.fed(np.int32(d.cycle([1], [0, 2], [-1], [7, 1])))
    weights = d.array([3, 3])
    functions = [lambda y: y * 3, lambda y: -y, lambda y: y @ weights if d.number == 1 else y + 1]
    branches = _add_library(*(_traced(each, x) for each in functions))
    return raw(op, index, [x], [tf.float32], branches)


@cases("While", "StatelessWhile")
def until_large(d, op):
    """How often it runs depends on the data."""
    variables = [
        d.tensor([d.size(), 3], low=0.1),
        d.fed([np.float32(d.cycle(100, 50, 0, 20))]),
        tf.constant(0),
    ]
    condition = _traced(lambda x, limit, trips: tf.reduce_max(x) < limit, *variables)
    body = _traced(lambda x, limit, trips: (x * 2, limit, trips + 1), *variables)
    return raw(op, variables, *_add_library(condition, body))


@cases("StatelessWhile", count=6)
def counted(d, op):
    x, weights = d.tensor([d.size(), 2]), d.array([2, 2], low=-0.5, high=0.5)
    limit = d.fed([np.int32(3)]) if d.number == 4 else d.scalar_size(d.size(2))
    start = d.cycle(0, 0, 1, 2, 0, 9)
    return tf.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y @ weights + x), [start, x])


@cases("StatelessWhile", count=2)
def nested(d, op):
    def step(i, y):
        y = tf.while_loop(lambda j, z: j < i, lambda j, z: (j + 1, z * 0.5 + 1), [0, y])[1]
        return i + 1, tf.cond(i > 1, lambda: -y, lambda: y + 1)

    return tf.while_loop(lambda i, y: i < 4, step, [0, d.tensor([d.size(), 2])])[1]


@cases("TensorListFromTensor", "TensorListStack", count=3)
def scan(d, op):
    x = d.tensor([d.size(2), d.size(), 2])
    return tf.scan(lambda total, row: total * 0.5 + row, x, tf.zeros_like(x[0]), reverse=d.number == 2)


@cases("TensorListReserve")
def partly_written(d, op):
    """By a loop that stops early, or that skips rows."""
    x, stride = d.tensor([d.size(), 2]), d.cycle(1, 1, 2, 2)

    def step(i, rows):
        return i + 1, rows.write(i * stride if stride > 1 else i, x * tf.cast(i + 1, tf.float32))

    return tf.while_loop(lambda i, _: i < 3, step, [0, tf.TensorArray(tf.float32, 5)])[1].stack()


@cases("TensorListStack", count=8)
def until_the_longest_sequence_ends(d, op):
    """As `dynamic_rnn` with `sequence_length`; or with a condition that has to be computed on each trip."""
    x = d.tensor([d.size(3), d.size(), 2])
    longest = d.fed([np.int32(n) for n in d.cycle([2], [3, 1], [3], [1, 0])])
    rows, outputs = (tf.TensorArray(tf.float32, tf.shape(x)[0]) for _ in range(2))
    rows = rows.unstack(x)

    def step(i, total, outputs):
        total = total * 0.5 + rows.read(i)
        return i + 1, total, outputs.write(i, total)

    bound = tf.maximum(longest, 1)
    condition = (lambda i, *_: i < bound) if d.number < 4 else (lambda i, *_: i + 1 <= bound)
    _, total, outputs = tf.while_loop(condition, step, [0, x[0], outputs])
    return outputs.stack(), total


@cases("TensorListSetItem", count=2)
def growing_by_one_each_trip(d, op):
    x = d.tensor([d.size(2), 2])
    rows = tf.TensorArray(tf.float32, d.cycle(5, 0), dynamic_size=True)
    count = tf.shape(x)[0]
    return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, y.write(i, -x[i])), [0, rows])[
        1
    ].stack()


@cases("TensorListResize", "TensorListScatterIntoExistingList", count=2)
def reshaping_a_list(d, op):
    items = raw("TensorListFromTensor", d.tensor([d.size(2), 2, 3]), [2, 3])
    items = raw("TensorListResize", items, d.scalar_size(d.size(2, 3)))
    items = raw("TensorListResize", items, 5)
    items = raw("TensorListScatterIntoExistingList", items, d.tensor([2, 2, 3]), [4, 0])
    return raw("TensorListStack", items, [2, 3], tf.float32)


@cases("StatelessWhile", count=2)
def decoder_with_a_cache(d, op):
    """Each step is written in place, and a window slides by one."""
    ids, window = d.tensor([batch := d.size(), 4], "int32"), d.tensor([batch, 3], "int32")

    def step(i, ids, window):
        token = tf.reduce_sum(window, 1) + i
        rows = tf.range(tf.shape(ids)[0])
        ids = tf.tensor_scatter_nd_update(ids, tf.stack([rows, tf.fill(tf.shape(rows), i)], -1), token)
        return i + 1, ids, tf.concat([window, token[:, None]], 1)[:, 1:]

    return tf.while_loop(lambda i, ids, _: (i < 3) & (ids[0, 0] < 99), step, [0, ids, window])[1:]


@cases("StatelessWhile", count=4)
def starting_from_constants(d, op):
    """An inner loop that meets the values of the outer loop, or of a branch, only in its body."""
    x = d.tensor([3, 2], low=1, exact=True)

    def total(y):
        bound = 3 if d.number < 3 else tf.cast(y[0, 0], tf.int32) % 3 + 1
        return y + tf.while_loop(lambda j, _: j < bound, lambda j, z: (j + 1, z + y[j]), [0, tf.zeros(2)])[1]

    return d.cycle(
        lambda: tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, total(y)), [0, x])[1],
        lambda: tf.while_loop(lambda y: y[0, 0] < 30, lambda y: [total(y)], [x]),
        lambda: tf.cond(x[0, 0] > 0, lambda: tf.map_fn(tf.tanh, x), lambda: x),
    )()


@cases("StatelessWhile", count=2)
def never_stopping_early(d, op):
    """As the beam search of transformers does with `early_stopping=False`."""
    x = d.tensor([d.size(), 2])

    def step(i, y):
        is_full = tf.broadcast_to(tf.reduce_all(y > 0, 1, keepdims=True), tf.shape(y)) & False
        return i + 1, y * 2 + tf.cast(is_full | (y > 1), tf.float32) + tf.cast((y > 2) | True, tf.float32)

    return tf.while_loop(lambda i, y: (i < 3) & (y[0, 0] < 99), step, [0, x])[1]


def _endless():
    return tf.while_loop(lambda y: tf.reduce_any(y < 10), lambda y: [y * 0.5], [tf.constant([4.0, 5.0])])[0]


@cases("StatelessWhile", count=5)
def never_reached(d, op):
    """A loop that would not end, in a branch that is not taken or a loop that makes no trip."""
    x = d.tensor([2], low=1, exact=True)
    size = d.scalar_size(Dynamic(1, 2)) - 2 if d.number == 4 else None
    return d.cycle(
        lambda: tf.cond(x[0] > 0, lambda: x * 2, _endless),
        lambda: tf.cond(x[0] < 0, lambda: tf.cond(x[1] > 0, _endless, lambda: x), lambda: -x),
        lambda: tf.switch_case(tf.cast(x[0] > 0, tf.int32), [_endless, lambda: -x, _endless]),
        lambda: tf.while_loop(lambda y: y[0] < 0, lambda y: [y + _endless()], [x]),
        lambda: tf.while_loop(lambda i, y: i < size, lambda i, y: (i + 1, y + _endless()), [0, x])[1],
    )()


@cases("TensorListGetItem", "TensorListSetItem", "TensorListGather", "TensorListLength", count=3)
def outside_a_loop(d, op):
    width, dtype = d.size(), d.cycle("float32", "float32", "int32")
    items = raw("TensorListFromTensor", d.tensor([d.size(3), width], dtype), [-1])
    items = raw("TensorListSetItem", items, d.tensor([], "int32", low=0, high=2), d.tensor([width], dtype))
    return [
        raw("TensorListGetItem", items, d.tensor([], "int32", low=0, high=2), [-1], dtype),
        raw("TensorListGather", items, [2, 0, 1], [-1], dtype),
        raw("TensorListLength", items),
    ]


def recurrent_network(d, cell, units=3, **options):
    """Keras's own loop around a cell with constant weights."""
    batch, steps = d.size(1, 2), d.size(3, 4)
    x = d.tensor([batch, steps, 2])
    mask = d.tensor([batch, steps], "bool", constant=False) if options.pop("masks", False) else None
    gates = {"lstm": 4, "gru": 3}[cell]
    kernel, recurrent = (d.array([size, gates * units], low=-0.5, high=0.5) for size in (2, units))

    def lstm(row, states):
        i, f, c, o = tf.split(row @ kernel + states[0] @ recurrent, 4, 1)
        c = tf.sigmoid(f) * states[1] + tf.sigmoid(i) * tf.tanh(c)
        return (h := tf.sigmoid(o) * tf.tanh(c)), [h, c]

    def gru(row, states):
        (xz, xr, xh), (hz, hr, hh) = (
            tf.split(row @ kernel, 3, 1),
            tf.split(states[0] @ recurrent, [units, units, -1], 1),
        )
        z = tf.sigmoid(xz + hz)
        return (h := z * states[0] + (1 - z) * tf.tanh(xh + tf.sigmoid(xr + hr) * hh)), [h]

    zeros = tf.zeros([tf.shape(x)[0], units])
    step, states = (lstm, [zeros, zeros]) if cell == "lstm" else (gru, [zeros])
    return rnn(step, x, states, mask=mask, **options)


@cases("StatelessWhile", count=12)
def recurrent(d, op):
    d.pipeline = "default"
    return recurrent_network(
        d,
        d.choice(["lstm", "gru"]),
        masks=d.number % 4 > 1,
        go_backwards=d.flip(),
        zero_output_for_mask=d.flip(),
        return_all_outputs=d.number < 8,
    )


@cases("StatelessWhile", count=8)
def reshaped_start(d, op):
    """The fault RESHAPED_VARIABLE."""
    x, trips, is_doubled = d.tensor([d.size(2), 3]), d.fed([np.int32(2)]), d.fed([True])
    start = d.cycle(x[:, 1], x[:, None], tf.reshape(x, [-1]), tf.reduce_sum(x, 1))

    def step(i, y):
        return i + 1, tf.where(is_doubled, y + y, y) if d.number < 4 else y + y

    return tf.while_loop(lambda i, y: i < trips, step, [0, start])[1]


@cases("StatelessWhile", count=1)
def nested_flag(d, op):
    def inner(j, z, is_small):
        return j + 1, z * 2, is_small & tf.reduce_all(z < 3, [0, 1])

    def step(i, y):
        _, y, is_small = tf.while_loop(lambda j, z, is_small: (j < i) & is_small, inner, [0, y, True])
        return i + 1, y + tf.cast(is_small, y.dtype)

    return tf.while_loop(lambda i, y: i < 4, step, [0, d.tensor([d.size(), 2])])[1]
