import os
import subprocess

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import passes
from passes.ir import GraphpassError
from tests.graphs import Traced, assert_same
from tests.trt.engines import normal, reasons

OLD_PYTHON = "GRAPHPASS_TF217_PYTHON"
X = normal(2, 64)

IMPORT = """
import sys
import tensorflow as tf

with tf.Graph().as_default() as graph, open(sys.argv[1], "rb") as file:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(file.read()))
in_graph = [op.type for op in graph.get_operations()]
loaded = tf.saved_model.load(sys.argv[2])
tf.saved_model.save(loaded, sys.argv[3], loaded.signatures)
library = loaded.signatures["serving_default"].graph.as_graph_def().library
in_model = {node.name for each in library.function for node in each.node_def if node.op == "TRTEngineOp"}
print(tf.__version__[:4], in_graph.count("TRTEngineOp"), len(in_model))
"""


def network(x, seed=0):
    """TF-TRT has no Erfc, so there are two engines. The first has two outputs."""
    hidden = tf.nn.relu(x @ normal(64, 64, seed=seed) + 1)
    return tf.tanh((tf.math.erfc(hidden / 8) + hidden) @ normal(64, 64, seed=9) / 64)


def emitted(model, **options):
    report = passes.trt.convert(model, emit="tftrt", **options)
    return report, [node for graph in model.graphs for node in graph.find("TRTEngineOp")]


def saved_model(path):
    module = tf.Module()
    module.run = tf.function(
        lambda x: {"y": network(x)}, [tf.TensorSpec([None, 64], name="x")], autograph=False
    )
    tf.saved_model.save(module, str(path), module.run)
    return path


def restored_result(path):
    passes.Pipeline.parse("restore-tftrt").run(model := passes.load(path))
    model.save(result := path.with_name("restored"))
    return tf.saved_model.load(str(result)).signatures["serving_default"](x=X)["y"]


def test_nodes_follow_tftrts_conventions_and_can_be_restored():
    graph = Traced(network, shapes={"x": [None, 64]}, x=X)
    report, (first, second) = emitted(model := graph.load(), precision="fp16")
    assert reasons(report) == {"Erfc": "TF-TRT has no converter for it"}
    assert [engine.name for engine in report.engines] == [first.name, second.name]
    assert not model.attachments
    assert (second.attr("precision_mode"), second.attr("static_engine")) == (b"FP16", False)
    assert [shape.dims for shape in second.attr("input_shapes")] == [(None, 64)] * 2
    function = model.functions[second.attr("segment_func").name]
    assert [node.name for node in function.argument_nodes] == ["tensorrtinputph_0", "tensorrtinputph_1"]
    assert [node.attr("name") for node in function.result_nodes] == ["tensorrtoutputph_0"]

    model = passes.load(passes.formats.graph_def_bytes(model))
    passes.Pipeline.parse("restore-tftrt").run(model)
    assert_same(graph.run(model)[0], graph.run()[0], rtol=1e-5, atol=1e-6)


def test_a_saved_model_comes_back(tmp_path):
    model = passes.load(saved_model(tmp_path / "original"))
    assert len(emitted(model)[1]) == 2
    model.save(tmp_path / "emitted")
    assert_allclose(restored_result(tmp_path / "emitted"), network(X), rtol=1e-5, atol=1e-6)


def test_engines_with_other_weights_have_other_names():
    names = [
        emitted(Traced(lambda x, seed=seed: network(x, seed), x=X).load())[1][0].name for seed in (0, 0, 1)
    ]
    assert names[0] == names[1] != names[2]


def test_types_that_tftrt_lacks_stay_outside():
    graph = Traced(lambda x: tf.abs(x * 3 + 1) - x, x=np.int64([1, 2]))
    report, nodes = emitted(graph.load())
    assert not nodes and set(reasons(report).values()) == {"TF-TRT has no int64"}


@pytest.mark.parametrize("options", [{"emit": "tftrt", "precision": "bf16"}, {"emit": "onnx"}])
def test_bad_requests_leave_the_model_alone(options):
    model = Traced(network, x=X).load()
    with pytest.raises(GraphpassError, match=r"not '?(bf16|onnx)"):
        passes.trt.convert(model, **options)
    assert model.version == 0


@pytest.mark.skipif(OLD_PYTHON not in os.environ, reason=f"{OLD_PYTHON} names no Python with TensorFlow 2.17")
def test_tensorflow_2_17_imports_it_and_what_it_saves_comes_back(tmp_path):
    emitted(model := Traced(network, shapes={"x": [None, 64]}, x=X).load())
    model.save(graph := tmp_path / "graph.pb")
    emitted(model := passes.load(saved_model(tmp_path / "original")))
    model.save(folder := tmp_path / "emitted")
    command = [os.environ[OLD_PYTHON], "-c", IMPORT, graph, folder, tmp_path / "saved_again"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (0, "2.17 2 2\n"), finished.stderr
    assert_allclose(restored_result(tmp_path / "saved_again"), network(X), rtol=1e-5, atol=1e-6)
