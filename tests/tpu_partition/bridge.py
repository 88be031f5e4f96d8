"""TensorFlow's own TPU compiler, as far as it runs on a CPU."""

import tensorflow as tf

from passes.formats import graph_def_bytes


def run_mlir(model, pipeline):
    """The MLIR text after a pipeline. A failure gives a text that starts with `// error`."""
    graph_def = tf.compat.v1.GraphDef.FromString(graph_def_bytes(model))
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
    return tf.mlir.experimental.convert_graph_def(graph_def, pass_pipeline=pipeline)


def bridge_error(model):
    try:
        text = run_mlir(model, "tf-replicated-clustering-bridge-v2")
    except (tf.errors.OpError, ValueError) as error:
        return str(error)
    return text if text.startswith("// error") else None
