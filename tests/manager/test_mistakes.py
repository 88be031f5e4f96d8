"""Each mistake of a pass's author either works as meant or gets a message that names it."""

import copy

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes import Const, Either, GraphpassError, Op, Pipeline, register_pass, rule
from passes.ir import DType, copy_model
from passes.manager.hooks import CheckStructure
from tests.graphs import Traced
from tests.manager.models import chain

pytestmark = pytest.mark.usefixtures("scratch_registry")


def run(implementation, model=None):
    model = model or chain("Relu", "Tanh")
    return Pipeline(register_pass("mine")(implementation)).run(model, hooks=[CheckStructure()])


def on_relu(function):
    return rule(Op("Relu", "x"))(function)


def assigning(field, value):
    return lambda model: setattr(model.graph.node("n0"), field, value)


def test_assigning_an_op_is_an_edit_that_gets_the_blame():
    assert run(assigning("op", "Relu6")).passes[0].changed
    with pytest.raises(AssertionError, match="pass at fault: mine"):
        passes.testing.assert_equivalent(chain("Tanh"), "cse,mine,prune")


def test_assigning_an_input_is_an_edit():
    def skip(model):
        model.graph.node("n1").inputs[-1] = model.graph.value("x")

    assert run(skip, model := chain("Relu", "Tanh")).passes[0].changed
    assert [node.name for node in model.graph.value("x").users] == ["n0", "n1"]
    assert model.graph.value("n0").users == []


def replace_by_sum(model):
    graph = model.graph
    axis = graph.add("Const", (), {"value": np.array(1, np.int32), "dtype": np.int32}).output
    graph.replace(graph.node("n0"), graph.add("Sum", [graph.value("x"), axis]).output)


@pytest.mark.parametrize(
    ("implementation", "message"),
    [
        (assigning("op", "AddV2"), r"op of node 'n0' from Relu to AddV2, but the inputs of AddV2 should be"),
        (assigning("op", "Rellu"), r"there is no such op. Did you mean 'Relu'"),
        (assigning("name", "other"), r"assigned to the name of node 'n0': use graph.rename"),
        (lambda model: model.graph.node("n0").inputs.pop(), r"inputs cannot be edited as a list"),
        (on_relu(lambda build, x: build.op("LeakyRelu", x, alhpa=0.0)), r"no attribute 'alhpa'.*'alpha'"),
        (lambda model: model.graph.node("x").set_attr("shapes", ()), r"no attribute 'shapes'.*'shape'"),
        (lambda model: model.graph.node("x").attr("shapes"), r"lacks the attribute 'shapes'.*'shape'"),
        (on_relu(lambda build, x: build.op("Neg", x, x)), r"Neg takes 1 inputs, not 2"),
        (on_relu(lambda build, x: build.op("ConcatV2", x, build.constant(0))), r"at least 2 inputs"),
        (on_relu(lambda build, x: build.op("BiasAdd", x, x, data_format="nhwc")), r"NCHW'\], not 'nhwc'"),
        (
            on_relu(lambda build, x: build.op("Sum", x, build.constant(1))),
            r"n0:0 is float32\[\?,3\], but its replacement is float32\[\?\]",
        ),
        (replace_by_sum, r"n0:0 is float32\[\?,3\], but its replacement is float32\[\?\]"),
        (on_relu(lambda build, x: build.op("Maximum", x, 0.0)), r"input 1 of Maximum is a float.*constant"),
        (on_relu(lambda build, x: x.node), r"cannot be replaced by a Node"),
        (on_relu(lambda build, x: np.zeros(3)), r"cannot be replaced by a ndarray"),
        (lambda model: copy_model(model), r"returned another Model, but a pass must edit its model in place"),
        (lambda model: model.signatures["serving_default"].outputs.update(z="z:0"), r"outputs is missing"),
    ],
)
def test_a_mistake_in_a_pass_is_named(implementation, message):
    with pytest.raises(passes.manager.PassError, match=f"pass mine: .*{message}"):
        run(implementation)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Op("Relu", "a", "b"), r"can never match: Relu takes 1 input, not 2"),
        (lambda: Op("Add|AddV2", "a"), r"can never match: Add takes 2 inputs, not 1"),
        (lambda: Op("MatMul", transpose_A=True), r"no attribute 'transpose_A'. Did you mean 'transpose_a'"),
        (lambda: Op("Mul", "x", 2), r"2 is no pattern: a number is matched by Const"),
        (lambda: rule(Either("a", "b")), r"the root of a rule is an Op, a Const or op names"),
        (lambda: Pipeline("cse").run(tf.compat.v1.GraphDef()), r"not a GraphDef.*passes.optimize"),
        (lambda: passes.optimize(chain("Relu")), r"takes a GraphDef, not a Model"),
    ],
)
def test_a_mistake_outside_a_pass_is_named(mistake, message):
    with pytest.raises(GraphpassError, match=message):
        mistake()


def test_a_pass_may_return_its_own_model():
    assert not run(lambda model: model).passes[0].changed


@pytest.mark.parametrize("same", [np.float32, np.dtype("float32"), tf.float32, "float32", DType.FLOAT32, 1])
def test_a_dtype_equals_the_same_type_of_another_library(same):
    assert (DType.FLOAT32 == same, DType.FLOAT32 != same) == (True, False)  # noqa: SIM300
    assert not any(other == same for other in (DType.FLOAT16, DType.INT32, DType.RESOURCE, DType.QINT8))


def test_a_const_can_be_the_root():
    traced = Traced(lambda x: x * 2.0 + 3.0, x=np.float32(1))
    run(rule(Const("c", equal_to=2))(lambda build, c: build.constant(c * 5)), model := traced.load())
    assert traced.run(model) == [13]


def test_an_attribute_that_the_file_has_passes_through_however_it_is_spelt():
    traced = Traced(lambda x: tf.nn.leaky_relu(x), x=np.float32(1))
    traced.graph_def.node[1].attr["alpha2"].f = 1

    @rule(Op("LeakyRelu", Op("Placeholder", name="x")))
    def negate(build, x):
        return build.like(build.node, build.op("Neg", x.output))

    run(negate, model := traced.load())
    assert model.graph.find("LeakyRelu")[0].attrs["alpha2"] == 1


def test_a_copy_stays_where_a_later_op_overwrites_it():
    def overwrite(x):
        return tf.raw_ops.InplaceAdd(x=x * 1.0, i=[0], v=[1.0]), x

    model = Traced(overwrite, x=np.zeros(2, np.float32)).load()
    report = run(rule(Op("Mul", "x", Const(equal_to=1)))(lambda build, x: x), model)
    assert report.ops_after["Mul"] == 1 and "overwrites a tensor" in report.notes[0]


def test_a_copy_of_the_inputs_is_a_plain_list():
    node = chain("Relu").graph.node("y")
    copy.copy(node.inputs).clear()
    assert node.inputs == [node.graph.value("n0")]


def test_rewriting_to_a_custom_op_is_no_misspelling():
    def to_custom(model):
        node = model.graph.node("n0")
        model.graph.rewrite(node, "Relu7", node.inputs, output_types=[DType.FLOAT32])

    assert run(to_custom).ops_after["Relu7"] == 1
