"""Saving small models with TensorFlow, rewriting them, and loading the results with both its loaders."""

import contextlib
from collections import Counter

import numpy as np
import tensorflow as tf

import passes
from bindings.tensorflow import plain_session
from passes.formats.checkpoint import Checkpoint
from passes.manager.report import count_ops

v1 = tf.compat.v1

WIDTH = 64
SPEC = tf.TensorSpec([None, WIDTH], tf.float32, "x")
X = np.linspace(-1, 1, 2 * WIDTH, dtype=np.float32).reshape(2, WIDTH)


def weight(seed=0, shape=(WIDTH, WIDTH)):
    """Large enough to be stored as a variable."""
    return (np.random.default_rng(seed).normal(size=shape) / 8).astype(np.float32)


def save_v2(path, serve, signatures=None, **attributes):
    """A TensorFlow 2 model with `serve(x)`, which is also its default signature."""
    module = tf.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    module.serve = tf.function(serve, input_signature=[SPEC], autograph=False)
    tf.saved_model.save(module, str(path), {"serving_default": module.serve, **(signatures or {})})
    return path


def save_dense(path, seed=0):
    kernel = tf.Variable(weight(seed))
    return save_v2(path, lambda x: x @ kernel, kernel=kernel)


@contextlib.contextmanager
def v1_graph():
    """Yields the session and the placeholder `x`."""
    with plain_session() as session, session.graph.as_default():
        yield session, v1.placeholder(tf.float32, [None, WIDTH], "x")


def v1_signature(x, y):
    return v1.saved_model.predict_signature_def({"x": x}, {"output_0": y})


def save_v1(path, session, x, y, signatures=None, **options):
    session.run(v1.global_variables_initializer())
    builder = v1.saved_model.Builder(str(path))
    signatures = {"serving_default": v1_signature(x, y), **(signatures or {})}
    builder.add_meta_graph_and_variables(session, ["serve"], signatures, **options)
    builder.save()
    return path


def lookup(table, x):
    return x + tf.cast(table.lookup(tf.constant("b")), tf.float32)


def vocabulary(folder):
    (folder / "words.txt").write_text("a\nb\n")
    words = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    return tf.lookup.StaticHashTable(words, -1)


def run_v1(path, keys=("serving_default",), x=X, tags=("serve",)):
    """The output of each signature in turn, in one session."""
    with plain_session() as session, session.graph.as_default():
        signatures = v1.saved_model.load(session, list(tags), str(path)).signature_def
        return [
            session.run(signatures[key].outputs["output_0"].name, {signatures[key].inputs["x"].name: x})
            for key in keys
        ]


def run_v2(path, keys=("serving_default",), x=X):
    loaded = tf.saved_model.load(str(path))
    return [loaded.signatures[key](x=tf.constant(x))["output_0"].numpy() for key in keys]


def stored_shapes(path):
    """The shapes of the numbers in a SavedModel's checkpoint."""
    checkpoint = Checkpoint(path / "variables/variables")
    return sorted(checkpoint.shape(key) for key in checkpoint if not key.startswith("_"))


class Rewritten:
    """Runs a pipeline, saves beside the input, and asserts that the loaders get the original's results."""

    def __init__(self, source, pipeline="freeze-variables", keys=("serving_default",), runs=(run_v1, run_v2)):
        self.model = passes.load(source)
        self.report = passes.Pipeline.parse(pipeline).run(self.model)
        self.ops = count_ops(self.model)
        self.frozen = self.report.passes[0].fired.total()
        self.declined = " ".join(sum((record.declined for record in self.report.passes), Counter()))
        self.path = source.with_name(f"{source.name}_out")
        self.model.save(self.path)
        wanted = run_v1(source, keys)
        for run in runs:
            np.testing.assert_allclose(run(self.path, keys), wanted, rtol=1e-5, atol=1e-6)
