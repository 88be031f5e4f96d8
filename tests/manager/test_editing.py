"""Edits beyond one node, and graphs in memory."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import passes
from passes import GraphpassError, Op, Pipeline, register_pass, rule
from passes.ir import Signature, copy_model, outline
from passes.ir.check import find_faults
from passes.manager import Builder
from passes.manager.hooks import CheckStructure, Dump
from passes.testing import assert_equivalent, graphs
from tests.graphs import Traced, run, v1_control_flow
from tests.manager.models import chain

pytestmark = pytest.mark.usefixtures("scratch_registry")
X = np.float32([[-1, 0.5, 2]])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    module, path = tf.Module(), tmp_path_factory.mktemp("saved") / "model"
    module.w = tf.Variable([1.0, 2.0, 3.0])
    serve = tf.function(lambda x: {"y": tf.tanh(x) * module.w})
    tf.saved_model.save(module, path, serve.get_concrete_function(tf.TensorSpec([None, 3])))
    return path


def served(model, path, **feeds):
    model.save(path)
    loaded = tf.saved_model.load(str(path))
    return {key: y.numpy() for key, y in loaded.signatures["serving_default"](**feeds).items()}


def test_optimize_returns_the_callers_type_and_leaves_its_input():
    traced = Traced(lambda x: (x * tf.sqrt(4.0), tf.exp(x)), x=X)
    before = traced.graph_def.SerializeToString()
    lean = passes.optimize(traced.graph_def, "default", outputs=["out0"])
    assert type(lean) is tf.compat.v1.GraphDef and traced.graph_def.SerializeToString() == before
    assert not {"Sqrt", "Exp"} & {node.op for node in lean.node}
    np.testing.assert_array_equal(run(lean, ["out0:0"], traced.feeds)[0], X * 2)
    assert type(lean).FromString(passes.optimize(before, outputs="out0")) == lean
    meta = tf.compat.v1.MetaGraphDef(graph_def=traced.graph_def)
    meta.collection_def["train_op"].node_list.value.append("out0")
    assert passes.optimize(meta) == lean


def test_a_saved_model_freezes_from_python_as_the_command_does(folder, tmp_path):
    Pipeline("default").run(model := passes.load(folder))
    passes.formats.as_graph(flat := passes.load(folder))
    Pipeline("default").run(flat)
    graph_def = model.to_graph_def()
    assert sorted(node.op for node in graph_def.node) == sorted(node.op for node in flat.graph)
    assert not graph_def.library.function
    np.testing.assert_allclose(run(graph_def, ["y:0"], {"x:0": X})[0], np.tanh(X) * [1, 2, 3], rtol=1e-6)
    model.save(tmp_path / "frozen.pb")
    assert type(graph_def).FromString((tmp_path / "frozen.pb").read_bytes()) == graph_def


def test_a_model_prints_and_dumps_one_line_for_each_node(tmp_path):
    model = Traced(lambda x: tf.nn.leaky_relu(x, 0.5) + 2, {"x": [None, 3]}, x=X).load()
    assert str(model).splitlines() == [
        "signature serving_default(x=x) -> (out0=out0)",
        "x = Placeholder(shape=[?,3]) : float32[?,3]",
        "LeakyRelu = LeakyRelu(x, alpha=0.5) : float32[?,3]",
        "add/y = Const(value=2.0) : float32[]",
        "add = AddV2(LeakyRelu, add/y) : float32[?,3]",
        "out0 = Identity(add) : float32[?,3]",
    ]
    text = str(model)
    Pipeline("cse").run(model, hooks=[Dump(tmp_path, format="text")])
    assert (tmp_path / "000-input.txt").read_text() == f"{text}\n"
    outline(model.graph.find("AddV2"), "block")
    assert str(model.functions["block"]).startswith(
        "function block(input_0: float32[?,3]) -> (add):\n  add/y"
    )


def test_an_output_put_in_the_signatures_is_kept_and_a_removed_one_is_pruned(folder, tmp_path):
    @register_pass("swap")
    def swap(model):
        new = model.graph.add("Neg", [model.output()]).output
        model.signatures["serving_default"] = Signature(
            model.signatures["serving_default"].inputs, {"z": new.name}
        )

    Pipeline("swap,default").run(model := passes.load(folder))
    assert model.graph.outputs == ("Neg:0",)
    np.testing.assert_allclose(served(model, tmp_path / "m", x=X)["z"], -np.tanh(X) * [1, 2, 3], rtol=1e-6)


def edit_interface(model):
    shift = model.add_input("shift", np.float32, [])
    model.add_output("shifted", Builder(shift.node).op("AddV2", model.output(), shift))
    model.remove_output("y")
    model.rename_input("x", "features")
    model.rename_output("shifted", "z")
    Pipeline("default").run(model, hooks=[CheckStructure()])


def test_a_saved_models_inputs_and_outputs_can_be_added_renamed_and_removed(folder, tmp_path):
    edit_interface(model := passes.load(folder))
    got = served(model, tmp_path / "m", features=X, shift=tf.constant(1.0))
    assert list(got) == ["z"]
    np.testing.assert_allclose(got["z"], np.tanh(X) * [1, 2, 3] + 1, rtol=1e-6)


def test_in_a_graph_the_keys_name_the_nodes():
    edit_interface(model := chain("Neg"))
    np.testing.assert_array_equal(
        run(model.to_graph_def(), ["z:0"], {"features:0": X, "shift:0": 1})[0], 1 - X
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda model: model.remove_input("x"), "'x' cannot be removed: the output 'y' needs it"),
        (lambda model: model.add_output("y", model.input()), "already has an output 'y'"),
        (lambda model: model.rename_output("y", "x"), "'x' is taken by a node"),
        (lambda model: model.remove_output("yy"), "no output 'yy'.*Did you mean 'y'"),
        (lambda model: model.add_output("z", chain().input()), "not in the model's main graph"),
        (lambda model: outline([model.graph.node("n0"), model.graph.node("y")]), "leaves and returns"),
        (lambda model: outline(model.graph), "'x' cannot be outlined"),
        (
            lambda model: passes.join(model, chain(shape=(2, 4))),
            r"'x' of the spliced model is float32\[2,4\]",
        ),
    ],
)
def test_an_edit_that_cannot_be_made_changes_nothing(edit, message):
    before = str(model := chain("Neg", "Exp"))
    with pytest.raises(GraphpassError, match=message):
        edit(model)
    assert str(model) == before


def test_replacing_uses_inserts_after_a_value_and_moves_a_fetched_name():
    model = chain("Neg")
    for value in (model.input(), model.output()):
        model.graph.replace_uses(value, Builder(value.node).op("Square", value))
    np.testing.assert_array_equal(run(model.to_graph_def(), ["y:0"], {"x:0": X})[0], X**4)


def test_replacing_uses_in_the_main_graph_reaches_the_python_loader(folder, tmp_path):
    model = passes.load(folder)
    model.graph.replace_uses(x := model.input(), Builder(x.node).op("Neg", x))
    np.testing.assert_allclose(served(model, tmp_path / "m", x=X)["y"], np.tanh(-X) * [1, 2, 3], rtol=1e-6)


def test_replaced_uses_stay_in_their_branch():
    with v1_control_flow():
        traced = Traced(lambda x: tf.cond(x > 0, lambda: tf.exp(tf.sin(x)), lambda: x), x=np.float32(1))
    graph = (model := traced.load()).graph
    graph.replace_uses(graph.find("Sin")[0].output, Builder(graph.node("x")).constant(0.0))
    assert [traced.run(model, x=x)[0] for x in (1, -5)] == [1, -5]


@settings(max_examples=10, deadline=None)
@given(graphs(), st.randoms())
def test_outlining_keeps_results(case, random):
    original = case.load()
    graph = random.choice((model := copy_model(original)).graphs)
    pure = [node for node in graph.sorted_nodes() if passes.ir.is_pure(node)]
    start = random.randrange(len(pure) + 1)
    try:
        call = outline(pure[start : start + 4])
    except GraphpassError:
        assert str(model) == str(original)
        return
    assert call.op == "PartitionedCall" and not list(find_faults(model))
    register_pass(name := f"swap{len(passes.manager.registry._definitions)}")(
        lambda other: outline(
            [other.graphs[model.graphs.index(graph)].node(n.name) for n in pure[start : start + 4]]
        )
    )
    assert_equivalent(case, name)


def test_a_spliced_model_keeps_results_in_branches_loops_and_functions():
    sources = {}

    @register_pass("respell")
    @rule(Op("Sub", "a", "b"))
    def respell(build, a, b):
        if a.dtype != np.float32:
            return None
        if not sources:
            add = tf.function(lambda a, b: a + b)
            spec = tf.TensorSpec(None)
            sources[0] = passes.load(tf.function(lambda a, b: add(a, -b)).get_concrete_function(spec, spec))
        return build.splice(sources[0], a=a, b=b)

    assert assert_equivalent(graphs(lambda a, b: a - b, dtypes=["float32"]), respell).fired["respell"]


def test_a_spliced_function_brings_its_variables_and_orders_its_results():
    w, model = tf.Variable(3.0), chain()
    results = Builder(model.input().node).splice(lambda x: [x * w + k for k in range(11)], model.input())
    model.add_output("last", results[10])
    np.testing.assert_array_equal(run(model.to_graph_def(), ["last:0"], {"x:0": X})[0], X * 3 + 10)


def test_two_models_join_although_their_functions_share_names(folder, tmp_path):
    first = passes.load(folder)
    before, joined = str(first), passes.join(first, first)
    Pipeline("default").run(joined, hooks=[CheckStructure()])
    want = np.tanh(np.tanh(X) * [1, 2, 3]) * [1, 2, 3]
    np.testing.assert_allclose(served(joined, tmp_path / "m", x=X)["y"], want, rtol=1e-6)
    assert str(first) == before


def test_what_is_not_connected_stays_an_input():
    second = Traced(lambda a, b: a - b, a=X, b=X).load()
    joined = passes.join(chain("Neg"), second, {"b": "y"})
    np.testing.assert_array_equal(run(joined.to_graph_def(), ["out0:0"], {"x:0": X, "a:0": X})[0], 2 * X)
