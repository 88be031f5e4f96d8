"""From a SavedModel to an optimized GraphDef with TensorFlow alone: load, freeze, Grappler, write."""

import sys
from pathlib import Path
from typing import Any

FROZEN_OUTPUT = "Identity"


def freeze(saved_model: Path) -> Any:
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    loaded = tf.saved_model.load(str(saved_model))
    frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"], lower_control_flow=False)
    return frozen.graph.as_graph_def()


def meta_graph(graph_def: Any, output: str) -> Any:
    """The form in which Grappler takes a graph and the node to fetch."""
    import tensorflow.compat.v1 as tf

    meta = tf.MetaGraphDef(graph_def=graph_def)
    meta.collection_def["train_op"].node_list.value.append(output)
    return meta


def main() -> None:
    import tensorflow.compat.v1 as tf
    from tensorflow.python.grappler import tf_optimizer

    saved_model, target = map(Path, sys.argv[1:])
    optimized = tf_optimizer.OptimizeGraph(tf.ConfigProto(), meta_graph(freeze(saved_model), FROZEN_OUTPUT))
    target.write_bytes(optimized.SerializeToString())


if __name__ == "__main__":
    main()
