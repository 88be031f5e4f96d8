"""TensorFlow's own TPU compiler, as far as it runs on a CPU."""

import tensorflow as tf

from passes.formats import graph_def_bytes


def run_mlir(model, pipeline):
    """The MLIR text after a pipeline. A failure gives a text that starts with `// error`."""
    graph_def = tf.compat.v1.GraphDef.FromString(graph_def_bytes(model))
    with tf.Graph().as_default() as graph:
        # MLIR drops what nothing reads, and its mistakes with it, so a stateful op reads the outputs.
        # One for each could be ordered between two collectives, and cut their cluster in two.
        outputs = tf.import_graph_def(graph_def, return_elements=list(model.graph.outputs), name="")
        tf.raw_ops.Print(input=0, data=outputs)
    return tf.mlir.experimental.convert_graph_def(graph.as_graph_def(), pass_pipeline=pipeline)


def assert_bridge_accepts(model):
    text = run_mlir(model, "tf-replicated-clustering-bridge-v2")
    assert "tf_device.cluster_func" in text, text[:200]
