import contextlib

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.verify.inputs import seeded_trials
from tests.graphs import Traced, v1_control_flow

X = np.zeros((2, 3), np.float32)


def first_trials(model, **options):
    return next(seeded_trials(model, "serving_default", **options))


def test_unknown_sizes_vary_and_the_seed_decides_the_values():
    model = Traced(lambda x: x + 1, shapes={"x": [None, 3]}, x=X).load()
    trials = first_trials(model)
    assert [trial.feeds["x"].shape for trial in trials] == [(1, 3), (3, 3), (2, 3)]
    assert np.array_equal(first_trials(model)[0].feeds["x"], trials[0].feeds["x"])
    assert not np.array_equal(first_trials(model, seed=1)[0].feeds["x"], trials[0].feeds["x"])


def test_indices_span_the_table_even_inside_a_function():
    lookup = tf.function(lambda table, ids: tf.gather(table, tf.cast(ids, tf.int32)))
    model = Traced(lambda ids: lookup(tf.ones([50, 4]), ids), ids=np.zeros(500, np.float32)).load()
    ids = first_trials(model)[0].feeds["ids"]
    assert (ids.dtype, ids.min(), ids.max()) == (np.float32, 0, 49)


def test_made_up_inputs_share_the_batch_of_given_ones():
    graph = Traced(lambda x, y: x + y, shapes={"x": [None, 3], "y": [None, 3]}, x=X, y=X)
    for options in ({"feeds": {"x": np.zeros((7, 3), np.float32)}}, {"shapes": {"x": [(7, None)]}}):
        trials = first_trials(graph.load(), **options)
        assert {array.shape for trial in trials for array in trial.feeds.values()} == {(7, 3)}


def test_an_input_whose_only_shape_is_a_hint_gets_that_shape():
    traced = Traced(tf.sin, shapes={"x": None}, x=np.zeros((2, 7), np.float32))
    traced.graph_def.node[0].attr["_output_shapes"].list.shape.append(tf.TensorShape([None, 7]).as_proto())
    trials = first_trials(traced.load())
    assert [trial.feeds["x"].shape for trial in trials] == [(1, 7), (3, 7), (2, 7)]


def test_an_unknown_rank_is_tried_as_images_at_most():
    model = Traced(tf.sin, shapes={"x": None}, x=X).load()
    shapes = [
        trial.feeds["x"].shape for trials in seeded_trials(model, "serving_default") for trial in trials
    ]
    assert max(shapes, key=np.prod) == (1, 224, 224, 3) and set(map(len, shapes)) == {0, 1, 2, 3, 4}


def made_up(function, shapes=None, feeds=(), **inputs):
    """The first trials, each checked to run in TensorFlow and to give finite outputs with elements."""
    traced = Traced(function, shapes, **inputs)
    trials = [trial.feeds for trial in first_trials(traced.load(), feeds=dict(feeds))]
    for trial in trials:
        assert all(np.isfinite(y).all() and y.size for y in traced.run(**trial))
    return trials


@pytest.mark.parametrize(
    "function",
    [
        tf.math.log1p,
        lambda x: tf.sqrt(tf.reshape(x, [-1]) / 2),
        lambda x: tf.math.log(1 - x) + tf.asin(x),
        lambda x: tf.math.log(x @ np.ones((3, 2), "f") + 1e-6),
        lambda x: tf.acosh(x) + tf.math.log(x),
        tf.function(lambda x: tf.function(tf.identity)(x) ** 0.5),
    ],
)
def test_values_stay_in_the_domain_of_logs_and_roots(function):
    made_up(function, {"x": [None, 3]}, x=X)


@pytest.mark.parametrize("function", [lambda x: tf.sqrt(x * x), lambda x: x**2, lambda x: tf.sqrt(tf.abs(x))])
def test_negative_values_remain_where_they_are_valid(function):
    assert any((trial["x"] < 0).any() for trial in made_up(function, x=X))


@pytest.mark.parametrize(
    "function",
    [
        tf.function(lambda x: tf.nn.conv1d(x[..., None], tf.ones([400, 1, 2]), 160, "VALID")),
        lambda x: tf.nn.max_pool1d(tf.nn.max_pool1d(x[..., None], 8, 8, "VALID"), 8, 8, "VALID"),
        lambda x: tf.signal.frame(x, 400, 160),
    ],
)
def test_unknown_sizes_are_long_enough_for_every_window(function):
    made_up(function, {"x": [None, None]}, x=X)


@pytest.mark.parametrize("flow", [contextlib.nullcontext, v1_control_flow])
def test_a_predicate_of_unknown_rank_is_a_scalar(flow):
    with flow():
        trials = made_up(lambda x, on: tf.cond(on, lambda: x, lambda: -x), {"on": None}, x=X, on=True)
    assert [trial["on"].tolist() for trial in trials] == [False, True, False]


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda x, p: x / p * tf.floor(p + tf.random.uniform([2, 3])), 1),
        (lambda x, p: tf.compat.v1.nn.dropout(x, keep_prob=p), 1),
        (lambda x, p: tf.nn.dropout(x, rate=p), 0),
    ],
)
def test_dropout_is_turned_off(function, value):
    trials = made_up(function, {"p": None}, x=X, p=np.float32(0))
    assert [trial["p"].tolist() for trial in trials] == [value] * 3


def test_a_mask_is_padding_of_the_length_of_the_given_ids():
    def function(ids, valid):
        return tf.cast(ids, "float32") + (1 - tf.cast(valid, "float32")) * -1e9

    ids, shapes = np.ones((9, 7), np.int32), dict.fromkeys(["ids", "valid"], (None, None))
    for trial in made_up(function, shapes, {"ids": ids}, ids=ids, valid=ids):
        assert trial["valid"].shape == (9, 7) and set(trial["valid"].flat) == {0, 1}
        assert trial["valid"][:, 0].all() and (np.diff(trial["valid"]) <= 0).all()


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: (x * 2) @ tf.ones([13, 4]), None),
        (lambda x: x + tf.ones([11]), [None, None]),
        (lambda x: tf.nn.conv2d(x, tf.ones([3, 3, 7, 2]), 1, "SAME"), None),
        (lambda x: tf.reshape(x, [-1, 28, 28, 1]), None),
    ],
)
def test_open_sizes_are_those_that_the_readers_need(function, shape):
    made_up(function, {"x": shape}, x=X)


def parsed(x):
    features = {
        "ids": tf.io.VarLenFeature(tf.int64),
        "dense": tf.io.FixedLenFeature([2, 3], tf.float32),
        "word": tf.io.FixedLenFeature([], tf.string),
        "list": tf.io.RaggedFeature(tf.float32),
    }
    found = tf.io.parse_example(x, features)
    return found["ids"].values, found["dense"], tf.strings.length(found["word"]), found["list"].values


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (parsed, [None]),
        (lambda x: tf.io.decode_png(tf.io.decode_base64(x)), []),
        (lambda x: tf.map_fn(tf.io.decode_jpeg, x, fn_output_signature=tf.uint8), [None]),
        (lambda x: tf.audio.decode_wav(x).audio, None),
    ],
)
def test_strings_suit_their_decoders(function, shape):
    made_up(function, {"x": shape}, x=np.array(b"", object))


def test_windows_are_found_inside_a_saved_model(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(tf.ones([100, 1, 2]))
    specs = [tf.TensorSpec([None, None, 1], name="x"), tf.TensorSpec([], name="unused")]
    module.f = tf.function(
        lambda x, unused: tf.nn.conv1d(x, module.kernel, 5, "VALID"), specs, autograph=False
    )
    tf.saved_model.save(module, str(tmp_path), module.f)
    assert min(trial.feeds["x"].shape[1] for trial in first_trials(passes.load(tmp_path))) >= 100
