"""How many engines TF-TRT makes of each model. Needs tensorflow==2.17.1, but no GPU or TensorRT.

It counts the segments, with TF-TRT's default settings in both of its modes; none is built.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.python.compiler.tensorrt import trt_convert
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer

from benchmarks.measure import RESULTS, write_results
from benchmarks.zoo.catalog import select

_NOT_COMPUTATION = {"Const", "Identity", "NoOp", "Placeholder"}


def frozen_meta_graph(saved_model: Path) -> Any:
    """What TrtGraphConverterV2 hands to Grappler."""
    loaded = tf.saved_model.load(str(saved_model))
    frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
    meta_graph = tf.compat.v1.train.export_meta_graph(
        graph_def=frozen.graph.as_graph_def(), graph=frozen.graph
    )
    meta_graph.collection_def["train_op"].node_list.value.extend(
        x.name for x in frozen.inputs + frozen.outputs
    )
    return meta_graph


def segment(meta_graph: Any, dynamic_shapes: bool) -> dict[str, Any]:
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.CopyFrom(
        trt_convert._get_tensorrt_rewriter_config(
            trt_convert.DEFAULT_TRT_CONVERSION_PARAMS,
            is_dynamic_op=True,
            is_v2=True,
            use_implicit_batch=not dynamic_shapes,
        )
    )
    graph = tf_optimizer.OptimizeGraph(config, meta_graph, graph_id=b"tf_graph")
    ops = Counter(node.op for node in graph.node if node.op not in _NOT_COMPUTATION)
    return {"engines": ops.pop("TRTEngineOp", 0), "left_behind": dict(ops.most_common())}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tftrt_engines", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="default: all")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "tftrt_engines.json")
    arguments = parser.parse_args()
    rows = []
    for name in select(arguments.names):
        meta_graph = frozen_meta_graph(arguments.folder / name)
        modes = {"implicit_batch": segment(meta_graph, False), "dynamic_shapes": segment(meta_graph, True)}
        rows.append({"model": name, **modes})
        print(name, {mode: result["engines"] for mode, result in modes.items()}, flush=True)
        write_results(arguments.output, rows)


if __name__ == "__main__":
    main()
