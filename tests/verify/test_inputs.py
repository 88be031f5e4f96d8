import numpy as np
import tensorflow as tf

from passes.verify.inputs import seeded_trials
from tests.graphs import Traced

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
