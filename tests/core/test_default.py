"""Graphs on which a careless rewrite changes a result or loses an error, through the whole pipeline."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf

from tests.core.rule_tables import (
    SPECIAL,
    assert_still_fails,
    fired_exactly,
    numbers,
    table,
    trace,
    whole_numbers,
)
from tests.graphs import v1_control_flow

raw = tf.raw_ops
INPUTS = {
    "x": SPECIAL,
    "y": numbers(2, 3),
    "open_": numbers(2, 3),
    "unranked": numbers(2, 3),
    "one": np.float32([[2.5]]),
    "half": np.float16([[6e4, -6e4, 1e-4], [3, 0, -0.0]]),
    "empty": np.zeros((0, 3), np.float32),
    "image": whole_numbers(1, 6, 6, 4),
    "deep": whole_numbers(2, 2, 2, 2, 2, 2),
    "i": np.int32([-(2**31) + 1, -7, 0, 2**24 + 1, 2**31 - 1]),
    "bad": np.int32([0, 7]),
    "zero": np.int32([0, 1]),
    "words": np.array([b"a", b"bc"], object),
    "no": np.array(False),
    "n": np.int32(3),
}
SHAPES = {"open_": [None, None], "unranked": None, "empty": [None, 3]}


def floats(*values):
    return tf.constant(values, tf.float32)


def convolve(image, *shape, padding="VALID"):
    return raw.Conv2D(input=image, filter=whole_numbers(*shape), strides=[1] * 4, padding=padding)


def dilate(image, *shape):
    blocks = tf.space_to_batch(image, [2, 2], [[2, 2], [1, 1]])
    return tf.batch_to_space(convolve(blocks, *shape), [2, 2], [[0, 0], [0, 0]])


def after(source, value):
    with tf.control_dependencies([source]):
        return tf.identity(value)


@table(
    ("sum of constants that cancels", lambda one: one + tf.add_n([floats(1e8), floats(1), floats(-1e8)])),
    ("reduction that cancels", lambda one: one + tf.reduce_sum(floats(1e8, 1, -1e8, 1, 1e8, 1, -1e8))),
    ("product that cancels", lambda one: one + floats([1e8, 1, -1e8]) @ tf.ones([3, 1])),
    ("long running sum", lambda one: one * tf.cumsum(tf.fill([9000], 0.1))),
    ("long sum", lambda one: one * tf.reduce_sum(tf.fill([100_000, 2], 0.1), 0)),
    ("saturated constant", lambda one: one / (1 - tf.tanh(floats(8.2, 8.5)))),
    ("half constants overflow", lambda half: half * 0 + tf.constant(6e4, tf.float16) * 2 / 2),
    ("half scales", lambda half: (half * 4 @ np.float16(whole_numbers(3, 2))) / 4),
    ("difference with itself", lambda x: (x - x, x / x, x + -x, tf.equal(x, x), x <= x)),
    ("negated order in a function", lambda x: tf.function(lambda x: ~(x < 1), autograph=False)(x)),
    ("zero over and to the power", lambda x: (0 / x, x**0.0, 1.0**x, x**1.0, tf.sqrt(x * x))),
    ("inverse functions", lambda x: (tf.exp(tf.math.log(x)), tf.math.log(tf.exp(x)), tf.sqrt(x) ** 2)),
    ("negated difference", lambda x: (-(x - x), 0 - x, x * -1, -tf.abs(x) + 0)),
    ("trivial reductions", lambda x: [f(x[None], 0) for f in (tf.reduce_sum, tf.reduce_max, tf.reduce_prod)]),
    ("reductions of nothing", lambda empty: (tf.reduce_mean(empty, 0), -tf.reduce_max(-empty, 0))),
    ("empty reshapes", lambda empty: tf.reshape(tf.reshape(empty, [-1]), [tf.shape(empty)[0], 3, 1])),
    ("empty product", lambda empty: tf.transpose(empty) @ empty * 2 + 1),
    ("integers wrap", lambda i: (i * 2 // 2, i + 1 > i, (i // 2) * 2, -i // -1, tf.abs(i * 2) % 1)),
    ("casts", lambda i: [tf.cast(tf.cast(i, t), tf.int32) for t in (tf.bool, tf.int8, tf.float32)]),
    ("strings do not commute", lambda words: (words + "x", "x" + words, words + "")),
    (
        "zeros of both signs",
        lambda y: (1 / (y * 0.0), 1 / (y * -0.0), 1 / tf.pad(y, [[1, 0]] * 2, constant_values=-0.0)),
    ),
    ("equal bits of other types", lambda y: (y * 0, tf.cast(y, tf.int32) * 0, y + np.zeros((1, 1, 1)))),
    ("open broadcast", lambda open_: (open_[:1] * tf.ones([2, 3]), open_[:1] * tf.ones_like(open_))),
    ("unranked broadcast", lambda unranked: (unranked * [[[1.0]]], tf.where([[[True]]], unranked, 0.0))),
    ("unranked squeeze", lambda unranked: tf.squeeze(tf.expand_dims(unranked[:1], 0))),
    ("open squeeze", lambda open_: tf.shape(tf.squeeze(open_[:1]))),
    ("reshape to a scalar", lambda one: tf.add_n([tf.reshape(tf.nn.bias_add(one, [1.0]), []), 2.0])),
    ("slice is not a reverse", lambda y: (y[::-1][::-1, ::-1], y[:, ::2][:, 1:], y[-5:9], y[1:1][:1])),
    ("swapped parts", lambda y: (tf.concat(tf.split(y, 2)[::-1], 0), tf.stack(tf.unstack(y), 1))),
    ("tile is not repeat", lambda y: tf.tile(tf.tile(y, [2, 1]), [0, 2])),
    ("unlike pads", lambda y: tf.pad(tf.pad(y, [[1, 1]] * 2, "REFLECT"), [[1, 1]] * 2, "REFLECT")),
    (
        "pad before a pool",
        lambda image: tf.nn.max_pool2d(tf.pad(image - 9, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 1, "VALID"),
    ),
    (
        "pad before windows with gaps in 3-D",
        lambda image: tf.nn.conv3d(
            tf.pad(image[None], [[0, 0], [1, 1], [0, 0], [0, 0], [0, 0]]),
            whole_numbers(3, 1, 1, 4, 2),
            [1, 1, 3, 3, 1],
            "VALID",
        ),
    ),
    ("shift before padding", lambda image: convolve(image + 2, 3, 3, 4, 2, padding="SAME")),
    (
        "pad before groups",
        lambda image: convolve(tf.pad(image, [[0, 0], [2, 0], [0, 1], [0, 0]]), 3, 3, 2, 4),
    ),
    ("dilated groups", lambda image: dilate(image, 2, 2, 2, 4)),
    ("dilated depthwise groups", lambda image: dilate(image, 2, 2, 1, 4)),
    (
        "scale by position",
        lambda image: convolve(image, 1, 1, 4, 6) * np.float32(2.0 ** np.arange(6))[:, None],
    ),
    ("scale before groups", lambda image: convolve(image * [1.0, 2, 4, 8] + 1, 1, 1, 2, 4) + 20),
    ("conjugate", lambda y: tf.transpose(tf.transpose(tf.complex(y, y), conjugate=True))),
    ("adjoint", lambda y: tf.matmul(z := tf.complex(y, y)[None], tf.transpose(z, [0, 2, 1]))),
    (
        "broadcast over many axes",
        lambda deep: tf.transpose(
            tf.transpose(deep, [0, 2, 4, 1, 3, 5]) * whole_numbers(2, 2, 2), [0, 3, 1, 4, 2, 5]
        ),
    ),
    ("seeded draws", lambda y: [y + tf.random.uniform([3], seed=1) for _ in range(2)]),
    ("update in place", lambda y: (raw.InplaceAdd(x=after(z := y + 1, z) * 1, i=[0], v=y[:1]), z)),
    (
        "updates of equal tensors",
        lambda y: [raw.InplaceAdd(x=tf.fill([2, 3], 1.0), i=[k], v=y[:1]) for k in (0, 1)],
    ),
)
def test_keeps_every_bit(label, function):
    fired_exactly("default", trace(function, INPUTS, SHAPES))


@table(
    ("shape of a lookup", lambda y, bad: tf.fill(raw.Shape(input=tf.gather(y, bad)), 1.0)),
    ("zeros like a quotient", lambda bad, zero: raw.ZerosLike(x=bad // zero)),
    ("ones like a lookup", lambda y, bad: y * raw.OnesLike(x=tf.gather(y, bad))),
    ("size of a number parsed", lambda words: raw.Size(input=tf.strings.to_number(words))),
    ("size of a reshape", lambda open_: raw.Size(input=tf.reshape(open_, [5]))),
    ("rank of a product", lambda open_: raw.Rank(input=open_ @ open_)),
    ("target of a reshape", lambda y, bad: tf.reshape(y + 1, raw.Shape(input=tf.gather(y, bad)))),
    ("side not selected", lambda y, bad: tf.where(True, y, tf.gather(y, bad))),
    ("condition of equal sides", lambda y, bad: tf.where(tf.gather(y, bad) > 0, y, y)),
    ("part not sliced", lambda y, bad: tf.stack([y, tf.gather(y, bad)])[0]),
    ("part not unpacked", lambda y, bad: -tf.unstack(tf.stack([y, tf.gather(y, bad)]))[0]),
    ("part not split off", lambda y, bad: -tf.split(tf.concat([y, tf.gather(y, bad)], 0), 2)[0]),
    ("empty part", lambda y, bad: tf.concat([y, tf.gather(y, bad)[:0]], 0)),
    ("one of several shapes", lambda y, bad: -tf.shape_n([y, tf.gather(y, bad)])[0]),
    ("awaited lookup", lambda y, bad: after(tf.gather(y, bad), y) * 1),
    ("check of an unused value", lambda x: raw.Shape(input=tf.debugging.check_numerics(x, ""))),
    ("promise of a shape", lambda open_: raw.Shape(input=tf.ensure_shape(open_, [3, 3]))),
    ("constant quotient", lambda i: i + tf.constant(1) // 0),
    ("constant check", lambda y: y + tf.debugging.check_numerics(floats(np.inf), "")),
    ("constant power", lambda i: i + tf.pow(2, -1)),
    ("two reshapes", lambda open_: tf.reshape(tf.reshape(open_, [4, -1]), [-1])),
    ("squeeze undone", lambda open_: tf.expand_dims(tf.squeeze(open_, [0]), 0)),
    ("split undone", lambda open_: tf.concat(tf.split(open_, 2, 1), 1)),
    ("unpack undone", lambda open_: tf.stack(tf.unstack(open_, 3))),
    (
        "transposes of another rank",
        lambda unranked: tf.transpose(tf.transpose(unranked, [0, 2, 1]), [0, 2, 1]),
    ),
    ("bias of another length", lambda open_: tf.nn.bias_add(open_, [0.0, 0.0])),
)
def test_keeps_the_error(label, function):
    assert_still_fails("default", trace(function, INPUTS, SHAPES), tf.errors.InvalidArgumentError)


@table(
    ("times one", lambda read: read * 1),
    ("two negations", lambda read: tf.negative(-read)),
    ("two transposes", lambda read: tf.transpose(tf.transpose(read))),
    ("two casts", lambda read: tf.cast(tf.cast(read, tf.float64), tf.float32)),
    ("a view times one", lambda read: read[None] * 1),
    ("a slice of a stack", lambda read: tf.stack([read, read])[1]),
    ("a function", lambda read: tf.function(lambda x: x * 1, autograph=False)(read)),
    ("a snapshot", lambda read: raw.Snapshot(input=read)),
)
def test_a_copy_of_a_reference_variable_outlasts_a_write(label, function):
    def program(y):
        variable = raw.VariableV2(shape=y.shape, dtype=y.dtype)
        copy = function(tf.identity(raw.Assign(ref=variable, value=y + 1)))
        with tf.control_dependencies([copy]):
            return copy + raw.AssignAdd(ref=variable, value=y)

    fired_exactly("default", trace(program, INPUTS))


@pytest.mark.parametrize("is_written_again", [False, True])
def test_only_a_write_after_a_read_stops_the_rewrites_and_the_report_names_it(is_written_again):
    def program(y):
        variable = raw.VariableV2(shape=y.shape, dtype=y.dtype)
        copy = tf.identity(raw.Assign(ref=variable, value=y + 1)) * 1
        return raw.AssignAdd(ref=variable, value=copy, name="update") if is_written_again else copy

    result = trace(program, INPUTS).rewrite("default")
    assert result.ops["Mul"] == any("'update' overwrites" in note for note in result.report.notes)
    assert result.ops["Mul"] == is_written_again


def test_a_tensor_that_is_updated_in_place_starts_afresh_at_every_run():
    graph = trace(lambda y: raw.InplaceAdd(x=tf.fill([2, 3], 1.0), i=[0], v=y[:1]), INPUTS)
    assert graph.rewrite("default").ops["Fill"] == 1


def test_an_operand_that_cannot_fail_is_still_dropped():
    graph = trace(lambda y: tf.where(True, y, tf.exp(y) @ numbers(3, 3)) * tf.ones_like(-y), INPUTS)
    assert set(graph.rewrite("default").ops) == {"Placeholder", "Identity"}


def count_up(n, body, start):
    return tf.while_loop(lambda k, _: k < n, lambda k, value: (k + 1, body(value)), (0, start))[1]


@pytest.mark.parametrize("is_functional", [False, True])
@table(
    ("fault in the other branch", lambda no, bad, zero: tf.cond(no, lambda: bad // zero, lambda: bad * 1)),
    ("constant fault in it", lambda no, n: tf.cond(no, lambda: tf.constant(1) // 0, lambda: n - 0)),
    (
        "branches of known shape",
        lambda no, y: tf.cond(no, lambda: raw.Size(input=y), lambda: raw.Rank(input=y)),
    ),
    ("branches of two shapes", lambda no, y: tf.shape(tf.cond(no, lambda: y, lambda: y[0]))),
    ("selection of an outer value", lambda no, x, y: tf.cond(no, lambda: tf.where(True, x, y), lambda: -y)),
    ("predicate passed on", lambda no: tf.cond(no, lambda: no | False, lambda: ~no & True)),
    ("loop that never runs", lambda n, y, bad: count_up(n - 3, lambda v: v + tf.gather(y, bad), y)),
    ("loop that overwrites", lambda n, x, y: count_up(n - 3, lambda v: x * 1, y)),
    ("loop of constants", lambda n: count_up(n, lambda v: v * 2 + tf.constant(2) * 3, 1)),
    ("loop that swaps", lambda n, x, y: count_up(n, lambda v: v[::-1], (x, y))),
    ("loop that shifts constants", lambda n: count_up(n, lambda v: (v[1], v[2], v[2]), (1, 2, 3))),
    ("nested loops", lambda n, y: count_up(n, lambda v: count_up(n, lambda w: w + v * y + y * y, v), y)),
    ("draws in a loop", lambda n, y: count_up(n, lambda v: v + tf.random.uniform([3], seed=1), y)),
    (
        "branch in a loop",
        lambda n, no, y, bad: count_up(n, lambda v: tf.cond(no, lambda: tf.gather(y, bad), lambda: v + 1), y),
    ),
    (
        "loop in a dead branch",
        lambda n, no, y, bad: tf.cond(no, lambda: count_up(n, lambda v: v + tf.gather(y, bad), y), lambda: y),
    ),
    ("list filled in a loop", lambda y: tf.map_fn(lambda row: row * 1 + tf.reduce_max(y), y)),
    ("scan of nothing", lambda empty: tf.scan(lambda a, row: a + row, empty, tf.zeros(3))),
)
def test_control_flow_keeps_every_bit(label, function, is_functional):
    with contextlib.nullcontext() if is_functional else v1_control_flow():
        graph = trace(function, INPUTS, SHAPES)
    fired_exactly("default", graph)


@table(
    ("constant", lambda y: y * tf.constant(1.0, name="fed")),
    ("default", lambda y: y * tf.compat.v1.placeholder_with_default(1.0, [], "fed")),
    ("folded value", lambda y: y * tf.add(0.5, 0.5, "fed") + tf.add(0.5, 0.5)),
    ("identity", lambda y: y * tf.identity(one := tf.constant(1.0), "fed") + one),
    ("first of two negations", lambda y: -tf.negative(y[0, 0], "fed")),
    ("scale of a layer", lambda y: y @ whole_numbers(3, 2) * tf.constant(2.0, name="fed")),
    ("one of several outputs", lambda y: tf.stack(tf.unstack(y[0], name="fed"))),
)
def test_a_fed_tensor_hides_what_computed_it(label, function):
    graph = trace(function, INPUTS)
    graph.feeds["fed:0"] = np.float32(8)
    fired_exactly("default", graph)


@table(
    ("product before a scale", lambda y: tf.matmul(y, whole_numbers(3, 2), name="kept") * 2 + 1),
    ("weights", lambda y: y @ tf.constant(whole_numbers(3, 2), name="kept") * 2),
    ("first of two transposes", lambda y: tf.transpose(tf.abs(tf.transpose(y, name="kept")))),
    ("neutral op", lambda y: tf.multiply(y, 1, "kept") + y * 1),
    ("part of a split", lambda y: tf.concat(tf.split(y, 2, name="kept"), 0)),
    (
        "result of a call",
        lambda y: tf.identity(tf.function(lambda x: (x, -x), autograph=False)(y)[0], "kept"),
    ),
)
def test_a_fetched_tensor_keeps_its_value(label, function):
    graph = trace(function, INPUTS)
    graph.outputs.append("kept:0")
    graph.rewrite("default", rtol=1e-6)


def test_an_edge_that_mattered_only_for_a_removed_branch_goes_in_the_same_run():
    def program(n):
        return raw.OnesLike(x=tf.cond(tf.constant(True), lambda: tf.constant(7), lambda: n)) + n

    with v1_control_flow():
        graph = trace(program, INPUTS)
    assert not any(node.control_inputs for node in graph.rewrite("default").model.graph)
