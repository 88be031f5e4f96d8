import warnings

import pytest

from passes import Const, Declined, Either, GraphpassError, Op, Pipeline, register_pass, rule
from passes.ir import Tensor
from tests.manager.models import chain


def applied(each, model):
    register_pass("under-test")(each)
    return Pipeline("under-test").run(model).passes[0]


def with_product(constant, is_constant_first=False):
    model = chain("Abs")
    graph, output = model.graph, model.graph.node("y")
    tensor = Tensor.of(constant)
    operands = [output.inputs[0], graph.add("Const", attrs={"value": tensor, "dtype": tensor.dtype}).output]
    output.set_input(0, graph.add("Mul", operands[::-1] if is_constant_first else operands).output)
    return model


@pytest.mark.parametrize("is_constant_first", [False, True])
def test_commutative_operands_match_in_either_order(scratch_registry, is_constant_first):
    @rule(Op("Mul", Either(Op("Relu", "x"), Op("Abs", "x")), Const(equal_to=1)))
    def drop_product(build, x):
        return build.op("Abs", x)

    assert applied(drop_product, with_product(1.0, is_constant_first)).fired == {"drop_product": 1}
    assert not Pipeline("under-test").run(with_product(1.000001)).fired


def test_a_capture_that_repeats_means_the_same_value(scratch_registry):
    assert not applied(rule(Op("Mul", "x", "x"))(lambda build, x: x), with_product(2.0)).changed


def test_single_use_declines_a_fetched_operand(scratch_registry):
    model = chain("Neg", "Neg")
    model.graph.set_interface(["x"], ["y", "n0"])
    assert not applied(rule(Op("Neg", Op("Neg", "x", single_use=True)))(lambda build, x: x), model).changed
    assert Pipeline("under-test").run(chain("Neg", "Neg")).passes[0].changed


def test_a_declined_match_gives_its_reason_and_leaves_no_trace(scratch_registry):
    @rule(Op("Abs", "x"))
    def hesitate(build, x):
        build.op("Neg", x)
        return Declined("not today")

    record = applied(hesitate, chain("Abs"))
    assert record.declined == {"hesitate: not today": 1}
    assert (record.changed, record.nodes_after) == (False, 3)


def test_a_rule_that_never_settles_is_stopped(scratch_registry):
    with pytest.raises(GraphpassError, match="do not settle"):
        applied(rule(Op("Abs", "x"))(lambda build, x: build.op("Abs", x)), chain("Abs"))


def test_a_misspelt_op_warns_and_a_custom_one_does_not():
    with pytest.warns(UserWarning, match="no op 'Sigmod'. Did you mean 'Sigmoid'"):
        Op("Tanh|Sigmod", "x")
    with warnings.catch_warnings(action="error"):
        Op("RoiPooling", "x")
