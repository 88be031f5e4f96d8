import pytest

from passes.ir import DType, FunctionRef
from passes.ir.check import find_faults
from tests.manager.models import chain


def call(model, function="double", types=(DType.FLOAT32,)):
    attrs = {"f": FunctionRef(function), "Tout": types}
    model.graph.add("PartitionedCall", [model.graph.value("x")], attrs, name="call")


def mix_frames(model):
    graph = model.graph
    inside = graph.add("Enter", [graph.value("x")], {"frame_name": "loop"}).output
    graph.add("AddV2", [inside, graph.value("x")])


@pytest.fixture
def model():
    model = chain("Abs", "Tanh")
    function = model.add_function("double")
    argument = function.add_argument(DType.FLOAT32)
    function.add_result(function.add("AddV2", [argument, argument]).output)
    return model


def test_a_sound_model_has_no_faults(model):
    call(model)
    assert not list(find_faults(model))


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda model: model.graph.node("n0").set_input(0, model.graph.value("n1")), "cycle"),
        (lambda model: model.graph.node("n0").set_inputs([]), "should be (float32), not ()"),
        (lambda model: model.graph.node("n0").remove_attr("T"), "lacks the attribute 'T'"),
        (lambda model: model.graph.node("n1").set_attr("T", DType.INT32), "Tanh does not allow T=int32"),
        (lambda model: model.graph.add("Abs", model.functions["double"].arguments), "not in its graph"),
        (lambda model: call(model, "absent"), "'absent', which the library lacks"),
        (lambda model: call(model, types=()), "the results of its call should be (float32)"),
        (lambda model: model.endpoints.update(gone=[]), "called from outside"),
        (mix_frames, "different loop frames"),
    ],
)
def test_each_kind_of_damage_is_found(model, damage, complaint):
    damage(model)
    assert any(complaint in str(fault) for fault in find_faults(model))
