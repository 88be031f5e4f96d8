import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import passes
from passes.formats import to_graph_def
from passes.formats.graphdef.parsing import MetaGraphDef
from passes.ir import GraphpassError
from passes.ir.schema import GraphDef
from tests.formats.models import SPEC, X, run_v2, save_dense, weight
from tests.formats.texts import PLACEHOLDER, RELU, constant, unary

GRAPH = text_format.Parse(RELU, GraphDef())
BINARY = GRAPH.SerializeToString()


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    return save_dense(tmp_path_factory.mktemp("loading") / "model")


@pytest.mark.parametrize(
    "content",
    [
        BINARY,
        MetaGraphDef(graph_def=GRAPH).SerializeToString(),
        f"graph_def {{ {RELU} }}".encode(),
        b"\n" + RELU.replace("\n", "\r\n").encode(),
    ],
)
def test_content_tells_the_format(tmp_path, content):
    (path := tmp_path / "mod\xe8le 1.onnx").write_bytes(content)
    for source in (path, str(path), content):
        graph = passes.load(source).graph
        assert (graph.inputs, graph.outputs) == (("x:0",), ("y:0",))


def test_messages_of_tensorflow_and_of_our_own_load():
    assert (
        len(passes.load(GRAPH).graph) == len(passes.load(tf.compat.v1.GraphDef.FromString(BINARY)).graph) == 2
    )


def test_a_tf_function_loads_with_its_variables(tmp_path):
    kernel = tf.Variable(weight())
    function = tf.function(lambda x: x @ kernel)
    with pytest.raises(GraphpassError, match="input_signature"):
        passes.load(function)
    passes.load(function.get_concrete_function(SPEC)).save(tmp_path / "out")
    np.testing.assert_allclose(run_v2(tmp_path / "out")[0], X @ weight(), atol=1e-5)


def test_wrong_names_get_suggestions(tmp_path, dense):
    (tmp_path / "graph.pb").write_text(PLACEHOLDER + unary("logits", "x"))
    for source, options, message in [
        (tmp_path / "graph.bp", {}, "no such file or folder. Did you mean 'graph.pb'"),
        (tmp_path, {}, "no saved_model.pb. Did you mean .*graph.pb"),
        (tmp_path / "graph.pb", {"outputs": "logit"}, "Did you mean 'logits'"),
        (dense, {"signature": "serving"}, "only 'serving_default'"),
        (dense / "variables/variables.index", {}, "is a checkpoint"),
        (3, {}, "cannot load a int"),
    ]:
        with pytest.raises(GraphpassError, match=message):
            passes.load(source, **options)


def test_a_few_values_padded_to_a_vast_size_pass_through_unread():
    text = constant(10**9, "float_val: [1, 2]") + unary("y", "c")
    model = passes.load(text.encode())
    passes.Pipeline.parse("default").run(model)
    assert model.graph.node("c").output.constant is None
    assert to_graph_def(model) == text_format.Parse(text, GraphDef())
    assert passes.load(constant(4, "float_val: [1, 2]").encode()).graph.value("c").constant.tolist() == [
        1,
        2,
        2,
        2,
    ]
