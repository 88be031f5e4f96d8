"""Whole models, through the command line."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tpu import tpu

import passes.trt
from passes.cli import main
from tests.graphs import assert_same, run
from tests.tpu_partition.building import join, ramp, raw, read, replicate, tiles

W, X = ramp(4, 3), ramp(2, 4)
LOWER = ("--pipeline", "lower-tpu,default")
v1 = tf.compat.v1


def graphpass(*arguments):
    assert main([str(each) for each in arguments]) == 0


class Served(tf.Module):
    def __init__(self):
        self.weights = tf.Variable(W)

    @tf.function(autograph=False)
    def on_tpu(self, x):
        return tpu.rewrite(lambda y: y @ self.weights, [x])

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None, 4])])
    def serve(self, x):
        function = self.on_tpu.get_concrete_function(tf.TensorSpec([None, 4]))
        arguments, core = [x, *function.captured_inputs], raw.TPUOrdinalSelector()
        return {
            "y": raw.TPUPartitionedCall(args=arguments, device_ordinal=core, Tout=[x.dtype], f=function)[0]
        }


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    path, module = tmp_path_factory.mktemp("served"), Served()
    tf.saved_model.save(module, str(path), module.serve)
    return path


def test_a_saved_model_stays_one(served, tmp_path):
    graphpass("optimize", served, "-o", tmp_path / "out", *LOWER)
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    assert_same(loaded.signatures["serving_default"](x=X)["y"], X @ W)
    assert_same(loaded.serve(X)["y"], X @ W)


def test_a_saved_model_freezes_once_it_is_lowered(served, tmp_path):
    graphpass("optimize", served, "-o", tmp_path / "out.pb", *LOWER)
    assert_same(run((tmp_path / "out.pb").read_bytes(), ["y:0"], {"x:0": X})[0], X @ W)


def test_inspect_shows_the_cluster(served, capsys):
    graphpass("inspect", served, "--json")
    assert json.loads(capsys.readouterr().out)["tpu"]["clusters"][0]["replicas"] == 1
    graphpass("inspect", served)
    assert "cluster_on_tpu" in capsys.readouterr().out


class Counting(tf.Module):
    def __init__(self):
        self.count = tf.Variable(X)

    @tf.function(autograph=False, input_signature=[tf.TensorSpec(X.shape)])
    def step(self, x):
        return tf.concat(replicate(lambda y: self.count.assign_add(y) + 0, [[x], [-x]]), 0)


def test_state_that_replicas_share_lasts_from_call_to_call(tmp_path):
    module = Counting()
    tf.saved_model.save(module, str(tmp_path / "in"), module.step)
    graphpass("optimize", tmp_path / "in", "-o", tmp_path / "out", *LOWER)
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    # Replicas that shared a temporary variable would go wrong only now and then.
    for calls in range(1, 500):
        assert_same(loaded.step(X), np.stack([(calls + 1) * X, (calls - 1) * X]))


class Layers(tf.Module):
    """Runs one cluster on several tiled variables, each of which it needs behind one handle."""

    def __init__(self):
        self.layers = [[tf.Variable(tile) for tile in tiles(n * X, [2, 1])] for n in range(3)]

    @tf.function(autograph=False)
    def on_tpu(self, handles, x):
        def add(whole, y):
            return y + tf.function(read, autograph=False)(whole)

        return replicate(add, [[join(handles, [2, 1]), x]], 2)[0][0]

    @tf.function(autograph=False, input_signature=[tf.TensorSpec(X.shape)])
    def serve(self, x):
        first, second, third = ([shard.handle for shard in layer] for layer in self.layers)
        return {"y": self.on_tpu(first, x), "z": self.on_tpu(third, self.on_tpu(second, x))}


@pytest.mark.parametrize(
    ("pipeline", "name", "load"),
    [
        ("lower-tpu", "out", tf.saved_model.load),
        ("lower-tpu,default", "out", tf.saved_model.load),
        ("lower-tpu,default", "out.pb", passes.trt.load),
    ],
)
def test_runs_of_a_cluster_at_one_time_keep_their_temporary_variables_apart(tmp_path, pipeline, name, load):
    module = Layers()
    tf.saved_model.save(module, str(tmp_path / "in"), module.serve)
    graphpass("optimize", tmp_path / "in", "-o", tmp_path / name, "--pipeline", pipeline)
    loaded = load(str(tmp_path / name))
    serve = loaded.signatures["serving_default"]
    with ThreadPoolExecutor(4) as threads:
        for result in threads.map(lambda _: serve(x=tf.constant(X)), range(500)):
            assert_same(result["y"], X)
            assert_same(result["z"], 4 * X)


def trained(folder):
    """Like a TPU training job's checkpoint: a serving cluster beside a training one with queues."""
    with tf.Graph().as_default() as graph:
        x, weights = v1.placeholder(tf.float32, X.shape, "x"), v1.Variable(W, name="w", use_resource=True)
        saver = v1.train.Saver()
        with v1.Session() as session:
            session.run(weights.initializer)
            saver.save(session, str(folder / "model"), write_meta_graph=False)

        def step():
            update = weights.assign_add(raw.InfeedDequeue(dtype=tf.float32, shape=W.shape), read_value=False)
            graph.add_to_collection("tpu_estimator_train_op", update)
            return update

        tpu.initialize_system()
        replicate(step, [[], []])
        tf.concat(replicate(lambda y: y @ weights, [[x], [-x]]), 0, name="y")
        saver.export_meta_graph(str(folder / "model.meta"))
    return folder / "model.meta"


@pytest.mark.parametrize("pipeline", ["lower-tpu", "lower-tpu,default", "default,lower-tpu"])
def test_a_checkpoint_of_a_tpu_job_becomes_a_frozen_graph(tmp_path, pipeline):
    graphpass(
        "optimize", trained(tmp_path), "-o", tmp_path / "out.pb", "--outputs", "y", "--pipeline", pipeline
    )
    assert_same(run((tmp_path / "out.pb").read_bytes(), ["y:0"], {"x:0": X})[0], np.stack([X @ W, -X @ W]))
