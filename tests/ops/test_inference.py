"""Shapes across whole graphs: chains, branches, loops, calls and state."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from passes.ir import DType, FunctionRef, Model, ShapeAttr, Symbolic
from passes.ir.guards import guard_of
from passes.ir.shape import format_shape, product
from passes.ops import infer_shapes
from tests.graphs import Traced, run, v1_control_flow
from tests.ops.facts import assert_facts_hold
from tests.ops.programs import batches, shape_programs

X = np.ones((2, 3), np.float32)


def inferred(function, shapes=None, **inputs):
    """The input `x` and the outputs, after checking every claim about a value that can be fetched."""
    traced = Traced(function, shapes or {"x": [None, 3]}, **(inputs or {"x": X}))
    graph = traced.load().graph
    infer_shapes(graph)
    outputs = [graph.value(name) for name in traced.outputs]
    values = [
        value
        for node in graph
        for value in node.outputs
        if value.is_used and value.dtype.has_numpy and not value.is_ref
        if value in outputs or not (guard_of(node).conditional or guard_of(node).frames)
    ]
    assert_facts_hold(
        dict(zip(values, run(traced.graph_def, [value.name for value in values], traced.feeds)))
    )
    return graph.value("x"), *outputs


@pytest.fixture(params=["switch", "functional"])
def control_flow(request):
    if request.param == "switch":
        with v1_control_flow():
            yield
    else:
        yield


@given(shape_programs(), batches, st.integers(0, 2))
def test_claims_hold_in_generated_graphs(program, batch, length):
    inferred(program, {"x": [None, None, 4]}, x=np.ones((batch, length, 4), np.float32))


def test_a_dynamic_batch_passes_through_arithmetic_on_shapes():
    def function(x):
        sizes = tf.shape(x, tf.int64)
        batch, _ = tf.unstack(tf.cast(sizes, tf.int32))
        flat = tf.reshape(x, [tf.reduce_prod(tf.gather(sizes, [0, 1]))])
        return (
            flat,
            tf.fill(tf.concat([[batch * 2], [5]], 0), 0.0),
            tf.tile([[1.0]], [batch, 2]),
            tf.range(batch),
        )

    x, flat, filled, tiled, counted = inferred(function)
    batch = x.shape[0]
    assert flat.shape == (product([batch, 3]),)
    assert (filled.shape, tiled.shape, counted.shape) == ((product([batch, 2]), 5), (batch, 2), (batch,))


def test_either_of_two_unknown_sizes_may_be_one():
    x, total, same = inferred(lambda x, y: (x + y, x + x), {"x": [None], "y": [None]}, x=X[0, :1], y=X[0])
    assert total.shape != x.shape == same.shape


def test_an_open_size_beside_one_that_may_be_zero():
    def function(x):
        batch = tf.shape(x)[0]
        return tf.reshape(x, [batch, -1]), tf.reshape(tf.concat([x, x], 0), [batch, -1])

    _, kept, doubled = inferred(function, x=X[:0])
    assert kept.shape[1] == 3
    assert isinstance(doubled.shape[1], Symbolic)


def test_integers_that_overflow_are_not_claimed():
    _, result = inferred(lambda x: tf.shape(x)[1] * 2**30)
    assert result.elements is None


def test_a_branch_keeps_the_sizes_that_both_sides_share(control_flow):
    x, result = inferred(lambda x: tf.cond(x[0, 0] > 0, lambda: x * 2, lambda: x[:, :2]))
    assert result.shape[0] == x.shape[0]
    assert isinstance(result.shape[1], Symbolic)


def test_a_loop_keeps_only_its_invariant_sizes(control_flow):
    def function(x):
        return tf.while_loop(
            lambda i, *_: i < 2,
            lambda i, kept, grown, late: (i + 1, kept * 2, tf.concat([grown, x], 1), grown),
            (0, x, x, x),
            shape_invariants=(tf.TensorShape([]), x.shape, *[tf.TensorShape([None, None])] * 2),
        )

    x, count, kept, grown, late = inferred(function)
    assert (count.shape, count.elements, kept.shape) == ((), None, x.shape)
    assert grown.shape[0] == x.shape[0]
    assert format_shape(grown.shape) == format_shape(late.shape) == "[?,?]"


def test_nested_loops(control_flow):
    def repeat(body, x):
        invariants = (tf.TensorShape([]), tf.TensorShape([None, 3]))
        return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, body(x)), (0, x), invariants)[1]

    _, result = inferred(lambda x: repeat(lambda y: repeat(tf.tanh, tf.concat([y, y], 0)), x), {"x": [2, 3]})
    assert format_shape(result.shape) == "[?,3]"


def test_items_of_lists_and_arrays(control_flow):
    def function(x):
        items = tf.TensorArray(tf.float32, 2, element_shape=[None, 3]).write(0, x).write(1, x)
        return items.read(0), tf.TensorArray(tf.float32, 1, element_shape=[None, 3]).write(0, x).stack()

    _, item, stacked = inferred(function)
    assert (format_shape(item.shape), format_shape(stacked.shape[1:])) == ("[?,3]", "[?,3]")


def test_a_function_s_own_sizes_differ_from_call_to_call():
    @tf.function(input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    def callee(x):
        return x * 2, tf.where(x > 0)

    x, doubled, found, _, none_found = inferred(lambda x: (*callee(x), *callee(-x)))
    assert doubled.shape == x.shape
    assert found.shape[1] == 2
    assert found.shape[0] != none_found.shape[0]


def call(graph, name, x):
    return graph.add("PartitionedCall", [x], {"f": FunctionRef(name), "Tout": [DType.FLOAT32]}).output


@pytest.mark.parametrize("recurses", [False, True])
def test_a_long_chain_of_calls(recurses):
    model = Model()
    for depth in range(1500):
        function = model.add_function(f"f{depth}")
        x = function.add_argument(DType.FLOAT32, ShapeAttr((2,)))
        function.add_result(call(function, f"f{(depth + 1) % 1500}", x) if recurses or depth < 1499 else x)
    x = model.graph.add("Placeholder", attrs={"dtype": DType.FLOAT32}).output
    result = call(model.graph, "f0", x)
    infer_shapes(model.graph)
    assert result.shape == (None if recurses else (2,))


def test_a_reference_variable_that_may_be_reshaped():
    def function(x):
        fixed, loose = (tf.raw_ops.VariableV2(shape=[2, 3], dtype=tf.float32) for _ in range(2))
        return (
            tf.raw_ops.Assign(ref=fixed, value=x) + 1,
            tf.raw_ops.Assign(ref=loose, value=x[:1], validate_shape=False) + 1,
        )

    _, fixed, loose = inferred(function)
    assert (fixed.shape, loose.shape) == ((2, 3), None)


def test_a_resource_variable():
    def function(x):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[None, 3], shared_name="v")
        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=handle, value=x)]):
            return (
                tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32),
                tf.raw_ops.ResourceGather(resource=handle, indices=[[0]], dtype=tf.float32),
            )

    _, read, gathered = inferred(function)
    assert (format_shape(read.shape), gathered.shape) == ("[?,3]", (1, 1, 3))


def test_an_edit_reaches_the_end_of_a_loop():
    with v1_control_flow():
        traced = Traced(lambda x: tf.while_loop(lambda x: tf.reduce_sum(x) < 99, lambda x: [x * 2], [x]), x=X)
    graph = traced.load().graph
    infer_shapes(graph)
    graph.node("x").set_attr("shape", ShapeAttr((5, 3)))
    infer_shapes(graph)
    assert graph.value("out0").shape == (5, 3)
