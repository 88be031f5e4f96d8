import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.formats import origin_of
from tests.formats.texts import DTYPE, PLACEHOLDER, RELU, constant, unary
from tests.graphs import run

SCALAR = 'attr { key: "shape" value { shape { unknown_rank: true } } }'
CHAIN = (RELU + unary("z", "y", "Neg")).encode()
# As version 1 writes it.
RECORD = r"{\"version\":1,\"nodes\":3,\"inputs\":[\"x:0\"],\"outputs\":[\"y:0\",\"z:0\"]}"
STORED = CHAIN.decode().replace(
    'op: "Relu"', f'op: "Relu" attr {{ key: "_graphpass_interface" value {{ s: "{RECORD}" }} }}'
)


@pytest.mark.parametrize("name", ["out.pb", "out.pbtxt"])
@pytest.mark.parametrize("outputs", [["y", "z"], ["z", "y"], ["y"]])
def test_an_output_that_other_nodes_read_stays_one(tmp_path, name, outputs):
    model = passes.load(CHAIN, outputs=outputs)
    model.save(tmp_path / name)
    again = passes.load(tmp_path / name)
    assert list(again.signatures["serving_default"].outputs) == outputs
    assert not origin_of(again).inferred_outputs
    again.save(tmp_path / f"again_{name}")
    assert passes.load(tmp_path / f"again_{name}").signatures == model.signatures


def test_tensorflow_imports_the_record_and_other_outputs_can_be_chosen(tmp_path):
    passes.load(STORED.encode()).save(path := tmp_path / "out.pb")
    assert passes.load(path).graph.outputs == ("y:0", "z:0")
    np.testing.assert_array_equal(run(path.read_bytes(), ["y:0", "z:0"], {"x:0": [2]}), [[2], [-2]])
    assert passes.load(path, outputs="z").graph.outputs == ("z:0",)


def test_inputs_that_are_unused_or_have_a_default_stay(tmp_path):
    flag = f'node {{ name: "flag" op: "PlaceholderWithDefault" input: "c" {DTYPE} {SCALAR} }}'
    text = PLACEHOLDER + constant(1) + flag + unary("y", "flag")
    passes.load(text.encode(), inputs="flag,x").save(path := tmp_path / "out.pb")
    assert passes.load(path).graph.inputs == ("flag:0", "x:0")
    assert passes.load(path, outputs="y").graph.inputs == ("flag:0",)


def test_nothing_is_recorded_where_inference_is_right(tmp_path):
    passes.load(STORED.encode(), inputs="x", outputs="z").save(path := tmp_path / "out.pb")
    assert b"_graphpass" not in path.read_bytes()


def test_the_record_is_void_once_another_tool_has_edited_the_graph(tmp_path):
    assert passes.load((STORED + unary("extra", "z")).encode()).graph.outputs == ("extra:0",)
    passes.load(STORED.encode()).save(path := tmp_path / "out.pb")
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="net")
    assert passes.load(graph.as_graph_def()).graph.outputs == ("net/z:0",)


@pytest.mark.parametrize(("old", "new", "cause"), [(":1,", ":2,", "upgrade"), ("inputs", "in", "damaged")])
def test_a_newer_or_damaged_record_is_refused(old, new, cause):
    with pytest.raises(passes.GraphpassError, match=cause):
        passes.load(STORED.replace(old, new).encode())
