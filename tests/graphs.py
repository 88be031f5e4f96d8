"""Building small graphs with TensorFlow, rewriting them, and running both with Grappler off."""

import contextlib
from collections import Counter

import numpy as np
import tensorflow as tf

import passes
from bindings.tensorflow import import_graph, plain_session
from passes.formats import graph_def_bytes


@contextlib.contextmanager
def v1_control_flow():
    """Make tf.cond and tf.while_loop emit Switch and Merge instead of If and While."""
    tf.compat.v1.disable_control_flow_v2()
    try:
        yield
    finally:
        tf.compat.v1.enable_control_flow_v2()


def run(graph_def, outputs, feeds):
    """Run a GraphDef, or its bytes, as written."""
    with plain_session() as session, session.graph.as_default():
        import_graph(graph_def if isinstance(graph_def, bytes) else graph_def.SerializeToString())
        return session.run(list(outputs), feeds)


def assert_same(got, want, rtol=0.0, atol=0.0):
    got, want = np.asarray(got), np.asarray(want)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if rtol or atol:
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, want)


class Traced:
    """The graph of `function(**inputs)`, with a placeholder for each array and outputs `out0`, `out1`...

    `shapes` declares other shapes than the arrays', such as `{"x": [None, 3]}`.
    """

    def __init__(self, function, shapes=None, **inputs):
        inputs = {name: np.asarray(value) for name, value in inputs.items()}
        with tf.Graph().as_default() as graph:
            placeholders = {
                name: tf.compat.v1.placeholder(tf.as_dtype(a.dtype), (shapes or {}).get(name, a.shape), name)
                for name, a in inputs.items()
            }
            results = tf.nest.flatten(function(**placeholders))
            self.outputs = [tf.identity(value, f"out{i}").name for i, value in enumerate(results)]
        self.graph_def = graph.as_graph_def()
        self.feeds = {f"{name}:0": value for name, value in inputs.items()}

    def load(self):
        return passes.load(self.graph_def, inputs=list(self.feeds), outputs=self.outputs)

    def run(self, model=None, **other_inputs):
        """The outputs of the original graph, or of a model made from it."""
        feeds = self.feeds | {f"{name}:0": value for name, value in other_inputs.items()}
        return run(self.graph_def if model is None else graph_def_bytes(model), self.outputs, feeds)

    def rewrite(self, pipeline, rtol=0.0, atol=0.0):
        """Run the pipeline and assert that the outputs stay the same, exactly unless told otherwise."""
        model = self.load()
        report = passes.Pipeline.parse(pipeline).run(model)
        for got, want in zip(self.run(model), self.run(), strict=True):
            assert_same(got, want, rtol, atol)
        return Rewritten(model, report)


class Rewritten:
    def __init__(self, model, report):
        self.model = model
        self.report = report
        self.ops = report.ops_after
        self.fired = sum((record.fired for record in report.passes), Counter())
        self.declined = sum((record.declined for record in report.passes), Counter())
