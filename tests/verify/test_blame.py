import re

import numpy as np
import pytest
import tensorflow as tf

from passes import Op, Pipeline, register_pass, rule
from passes.manager import apply_rules
from passes.testing import assert_equivalent
from tests.graphs import Traced

X = np.zeros((2, 3), np.float32)


@rule(Op("Neg", Op("Neg", "x")))
def cancel_negations(build, x):
    return x


@rule(Op("Relu", Op("Sin", "x")))
def drop_relu_of_sine(build, x):
    return build.op("Sin", x)


def deep(x):
    for index in range(30):
        x = tf.nn.relu(tf.sin(x * 3, name="sine"), name="culprit") if index == 17 else -(-x) + 0.3  # noqa: B002
    return x


def explanation(function, *pipeline):
    with pytest.raises(AssertionError) as caught:
        assert_equivalent(
            Traced(function, shapes={"x": [None, 30]}, x=np.zeros((1, 30), np.float32)).load(), *pipeline
        )
    return str(caught.value)


@pytest.fixture
def wrong(scratch_registry):
    @register_pass("wrong")
    def wrong(model, context):
        apply_rules(model, [cancel_negations, drop_relu_of_sine], context)


def test_the_pass_the_rule_and_the_tensor_are_named_and_the_graph_is_cut_down(wrong):
    text = explanation(lambda x: deep(x) + x, "cse,wrong,default")
    assert "pass at fault: wrong\nrule at fault: drop_relu_of_sine, at node culprit" in text
    assert "first tensor that differs: culprit:0" in text
    assert "a graph of 3 nodes" in text and "culprit = Relu(sine)" in text


def test_a_fault_inside_a_function_is_cut_down_too(wrong):
    text = explanation(lambda x: tf.function(deep)(tf.abs(x)) + x, "wrong")
    assert "rule at fault: drop_relu_of_sine" in text
    assert int(re.search(r"a graph of (\d+) nodes", text)[1]) < 20


def test_a_pass_without_rules_is_named(scratch_registry):
    @register_pass("flip")
    def flip(model):
        for node in model.graph.find("Sub"):
            node.set_inputs(node.inputs[::-1])

    text = explanation(
        lambda x: tf.exp(tf.tanh(x) - tf.sin(x)),
        Pipeline("default").insert_after("cse", "if{has-op=Tanh}(prune)"),
        "flip",
    )
    assert "pass at fault: flip\nfirst tensor that differs: sub:0" in text


def test_a_rule_that_makes_the_model_raise_is_named(scratch_registry):
    register_pass("flatten")(
        rule(Op("Sin", "x"))(lambda build, x: build.op("Reshape", x, build.constant([7, 30])))
    )
    text = explanation(deep, "flatten")
    assert "at node sine" in text and "a graph of 2 nodes" in text
