import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import passes
from tests.graphs import Traced, v1_control_flow

X = np.float32([1, 2, 3])


def function(body, **options):
    return tf.function(body, autograph=False, **options)


def pruned(model):
    passes.Pipeline.parse("prune").run(model)
    return model


def test_unneeded_nodes_loops_and_functions_go_but_inputs_stay():
    def wasteful(x, unread):
        function(tf.exp)(x)
        with v1_control_flow():
            tf.while_loop(lambda i: i < 3, lambda i: [i + 1], [0])
        return -x

    result = Traced(wasteful, x=X, unread=X).rewrite("prune")
    assert +result.ops == {"Placeholder": 2, "Neg": 1, "Identity": 1}
    assert not result.model.functions


def test_a_function_keeps_an_effect_that_nothing_awaits():
    def checked(x):
        tf.raw_ops.Assert(condition=True, data=[tf.exp(x)])
        tf.sin(x)
        return x

    model = Traced(lambda x: function(checked)(x), x=X).load()
    (body,) = model.functions.values()
    for node in body.find("Assert"):
        for user in list(node.control_users):
            user.remove_control_input(node)
    pruned(model)
    assert [node.op for node in body.find("Assert", "Exp", "Sin")] == ["Exp", "Assert"]


def test_endpoints_gradients_and_versions_for_other_devices_stay():
    model = Traced(lambda x: function(tf.exp)(x), x=X).load()
    (called,) = model.functions.values()
    for name in ("endpoint", "gradient", "for_gpu", "unused", "unused_gradient"):
        model.add_function(name)
    model.endpoints["endpoint"] = []
    called.attrs["api_implements"] = model.functions["for_gpu"].attrs["api_implements"] = b"exp"
    model.header.library.gradient.add(function_name=called.name, gradient_func="gradient")
    model.header.library.gradient.add(function_name="unused", gradient_func="unused_gradient")
    assert set(pruned(model).functions) == {called.name, "endpoint", "gradient", "for_gpu"}
    assert [entry.gradient_func for entry in model.header.library.gradient] == ["gradient"]


def test_a_tpu_cluster_stays_whole():
    model = Traced(lambda x: [tf.exp(x), tf.sin(x), tf.cos(x)][0], x=X).load()
    for node in model.graph.find("Exp", "Sin"):
        node.set_attr("_tpu_replicate", b"cluster")
    assert [node.op for node in pruned(model).graph.find("Sin", "Cos")] == ["Sin"]


@given(st.lists(st.integers(0, 20), min_size=1, max_size=8))
def test_exactly_the_ancestors_of_the_output_stay(parents):
    depths = [0]

    def tree(x):
        values = [x]
        for parent in parents:
            depths.append(depths[parent % len(values)] + 1)
            values.append(tf.sin(values[parent % len(values)]))
        return values[-1]

    assert Traced(tree, x=X).rewrite("prune").ops["Sin"] == depths[-1]
