import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import passes
from passes.ir.check import find_faults
from tests.formats.models import (
    SPEC,
    WIDTH,
    Rewritten,
    X,
    run_v1,
    save_v1,
    save_v2,
    stored_shapes,
    v1,
    v1_graph,
    v1_signature,
    weight,
)
from tests.graphs import v1_control_flow

STATE_OPS = {"VarHandleOp", "ReadVariableOp", "VariableV2", "ResourceGather", "ResourceGatherNd"}


def is_stateless(result):
    return STATE_OPS.isdisjoint(result.ops) and not result.model.variables


def loop(body, x):
    return tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, body(y)), (0, x))[1]


WRAPPERS = {
    "call": lambda inner: tf.function(inner, autograph=False),
    "if": lambda inner: lambda x: tf.cond(tf.reduce_sum(x[0]) < 0, lambda: inner(x), lambda: x + 1),
    "case": lambda inner: lambda x: tf.switch_case(tf.shape(x)[0] - 1, [lambda: x, lambda: inner(x)]),
    "while": lambda inner: lambda x: loop(inner, x),
}
_LAYERS = st.lists(
    st.tuples(st.integers(0, 2), st.lists(st.sampled_from(list(WRAPPERS)), max_size=2)),
    min_size=1,
    max_size=3,
)


@settings(max_examples=8)
@given(layers=_LAYERS, written=st.sampled_from([None, None, 0, 1]))
def test_any_nesting_of_calls_branches_and_loops_keeps_the_results(tmp_path_factory, layers, written):
    kernels = [tf.Variable(weight(seed)) for seed in range(3)]

    def serve(x):
        for index, wrappers in layers:

            def layer(x, index=index):
                if index == written:
                    kernels[index].assign(kernels[index] * 0.5)
                return tf.tanh(x @ kernels[index])

            for name in wrappers:
                layer = WRAPPERS[name](layer)
            x = layer(x)
        return x

    source = save_v2(tmp_path_factory.mktemp("nested") / "model", serve, kernels=kernels)
    result = Rewritten(source, keys=["serving_default"] * 2)
    used = {index for index, _ in layers}
    # Python code can still read a kernel that no layer uses.
    assert len(result.model.variables) == (written in used) + len(kernels) - len(used)
    assert not list(find_faults(result.model))


def test_every_way_of_reading_becomes_a_pure_op(tmp_path):
    table = tf.Variable(weight())

    def serve(x):
        rows = tf.gather(table, [3, 1]) + table.gather_nd([[0], [5]])
        picked = tf.gather(table, np.arange(WIDTH)[:, None], batch_dims=1)
        size = tf.cast(tf.raw_ops.VariableShape(input=table.handle)[0], tf.float32)
        return x + rows + picked[:, 0] + size + tf.cast(table.is_initialized(), tf.float32)

    result = Rewritten(save_v2(tmp_path / "model", serve, table=table))
    assert is_stateless(result)
    assert (result.ops["GatherV2"], result.ops["GatherNd"], result.ops["VariableShape"]) == (2, 1, 0)
    assert stored_shapes(result.path) == [(WIDTH, WIDTH)]


def test_a_function_that_is_called_with_different_variables_is_copied(tmp_path):
    first, second, state = (tf.Variable(weight(seed)) for seed in range(3))
    product = tf.function(lambda x, handle: x @ tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32))
    shared = product.get_concrete_function(SPEC, tf.TensorSpec([], tf.resource))

    def serve(x):
        state.assign(state * 0.5)
        return shared(shared(shared(x, first.handle), second.handle), state.handle)

    result = Rewritten(save_v2(tmp_path / "model", serve, weights=[first, second, state]))
    assert (result.frozen, result.ops["BatchMatMulV2"]) == (2, 3)


def test_a_variable_that_another_signature_writes_stays(tmp_path):
    kernel, count = tf.Variable(weight()), tf.Variable(1.0)
    bump = tf.function(lambda x: x * 0 + count.assign_add(1.0), input_signature=[SPEC])
    source = save_v2(
        tmp_path / "model", lambda x: x @ kernel * count, {"bump": bump}, kernel=kernel, count=count
    )
    result = Rewritten(source, keys=["serving_default", "bump", "serving_default"])
    assert result.frozen == 1
    assert "AssignAddVariableOp may change it" in result.declined
    assert tf.saved_model.load(str(result.path)).count.numpy() == 1


def test_a_variable_that_only_a_method_writes_stays(tmp_path):
    scale = tf.Variable(1.0)
    setter = tf.function(lambda: scale.assign(3.0), input_signature=[])
    result = Rewritten(save_v2(tmp_path / "model", lambda x: x * scale, scale=scale, triple=setter))
    loaded = tf.saved_model.load(str(result.path))
    loaded.triple()
    np.testing.assert_array_equal(loaded.serve(X), X * 3)


def test_a_variable_whose_handle_escapes_stays(tmp_path):
    offset = tf.Variable(2.0)

    def serve(x):
        return x + tf.data.Dataset.from_tensors(1.0).map(lambda one: one * offset).get_single_element()

    result = Rewritten(save_v2(tmp_path / "model", serve, offset=offset))
    assert result.frozen == 0
    assert "MapDataset" in result.declined


def test_an_attribute_that_no_function_reads_stays(tmp_path):
    kernel = tf.Variable(weight())
    result = Rewritten(
        save_v2(tmp_path / "model", lambda x: x @ kernel, kernel=kernel, version=tf.Variable(7))
    )
    loaded = tf.saved_model.load(str(result.path))
    assert loaded.version.numpy() == 7
    assert not hasattr(loaded, "kernel")


class KerasTwoOptimizer(tf.Module):
    _object_identifier = "experimentalOptimizer"

    def __init__(self):
        self._momentums = [tf.Variable(weight(2))]


def test_nested_attributes_stay_but_an_optimizers_state_goes(tmp_path):
    kernel, meta = tf.Variable(weight()), tf.Module()
    meta.labels, meta.items = tf.Variable(["cat", "dog"]), [kernel, tf.Variable(3)]
    variable, optimizer = keras.Variable(weight(1)), keras.optimizers.Adam()
    optimizer.build([variable])
    config = {"threshold": tf.Variable(0.5)}
    source = save_v2(
        tmp_path / "model",
        lambda x: x @ kernel,
        meta=meta,
        config=config,
        optimizers=[optimizer, KerasTwoOptimizer()],
    )
    result = Rewritten(Rewritten(source).path)
    loaded = tf.saved_model.load(str(result.path))
    assert loaded.meta.labels.numpy().tolist() == [b"cat", b"dog"]
    assert (loaded.config["threshold"].numpy(), loaded.meta.items[1].numpy()) == (0.5, 3)
    assert stored_shapes(result.path) == [(), (), (2,), (WIDTH, WIDTH)]


@pytest.mark.parametrize("trainable", [True, False])
def test_a_note_says_that_the_model_is_no_longer_trainable(tmp_path, trainable):
    kernel = tf.Variable(weight(), trainable=trainable)
    sources = [save_v2(tmp_path / "v2", lambda x: x @ kernel, kernel=kernel)]
    with v1_graph() as (session, x):
        sources.append(save_v1(tmp_path / "v1", session, x, x @ v1.Variable(weight(), trainable=trainable)))
    for source in sources:
        assert ("no longer trainable" in " ".join(Rewritten(source, runs=()).report.notes)) == trainable


def test_captured_constants_move_into_the_function(tmp_path):
    mean = tf.constant(weight())
    result = Rewritten(save_v2(tmp_path / "model", lambda x: x @ mean))
    assert all(len(result.model.functions[name].arguments) == 1 for name in result.model.endpoints)
    assert stored_shapes(result.path) == [(WIDTH, WIDTH)]


class KerasTwoLayer(tf.Module):
    """Saved as Keras 2 saves a layer: with traces for training, which update its statistics."""

    _object_identifier = "_tf_keras_layer"

    def __init__(self, inner=None):
        self.inner, self.mean = inner, tf.Variable(weight())
        self.__call__ = tf.function(self.call)
        self.call_and_return_all_conditional_losses = tf.function(lambda x: self.call(x, True), [SPEC])
        for training in (False, True):
            self.__call__.get_concrete_function(SPEC, training)

    def call(self, x, training):
        if training:
            self.mean.assign_sub(self.mean * 0.1)
        return (self.inner.call(x, training) if self.inner else x) @ self.mean


def test_the_training_traces_of_keras_2_do_not_stop_freezing(tmp_path):
    model, source = KerasTwoLayer(KerasTwoLayer()), tmp_path / "model"
    tf.saved_model.save(model, str(source), tf.function(lambda x: model.call(x, False), [SPEC]))
    (source / "keras_metadata.pb").write_bytes(b"")
    result = Rewritten(source)
    assert is_stateless(result)
    assert len(result.report.notes) == 3
    assert stored_shapes(result.path) == [(WIDTH, WIDTH)]
    assert not (result.path / "keras_metadata.pb").exists()
    loaded = tf.saved_model.load(str(result.path))
    np.testing.assert_allclose(loaded(X, False), model.call(X, False), atol=1e-6)
    with pytest.raises(ValueError, match="matching concrete function"):
        loaded(X, True)


@pytest.mark.parametrize("use_resource", [False, True])
def test_version_1_variables_freeze_through_switches_and_loops_and_lose_their_trainer(tmp_path, use_resource):
    with v1_control_flow(), v1_graph() as (session, x):
        kernel = v1.get_variable("kernel", initializer=weight(), use_resource=use_resource)
        y = WRAPPERS["if"](lambda x: x @ kernel)(x) + loop(lambda x: x @ kernel + tf.gather(kernel, 1), x)
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(x @ kernel))
        source = save_v1(tmp_path / "model", session, x, y)
    result = Rewritten(source, runs=[run_v1])
    assert is_stateless(result)
    assert result.frozen == 2
    np.testing.assert_array_equal(run_v1(result.path, x=-X), run_v1(source, x=-X))


def test_partitioned_variables_freeze(tmp_path):
    with v1_graph() as (session, x):
        parts = v1.get_variable("kernel", [WIDTH, WIDTH], partitioner=v1.fixed_size_partitioner(3))
        source = save_v1(tmp_path / "model", session, x, x @ tf.convert_to_tensor(parts))
    assert Rewritten(source).frozen == 3


@pytest.mark.parametrize("use_resource", [False, True])
def test_version_1_state_keeps_working_beside_frozen_weights(tmp_path, use_resource):
    with v1_graph() as (session, x):
        kernel, count = (v1.Variable(value, use_resource=use_resource) for value in (weight(), 1.0))
        bump = v1_signature(x, x * 0 + v1.assign_add(count, 1.0))
        source = save_v1(tmp_path / "model", session, x, x @ kernel * count, {"bump": bump})
    keys = ["serving_default", "bump", "serving_default"]
    assert Rewritten(source, "default", keys, runs=[run_v1]).frozen == 1


def test_an_init_op_counts_as_a_writer_unless_it_assigns_the_stored_value(tmp_path):
    with v1_graph() as (session, x):
        same, other = v1.Variable(2.0), v1.Variable(3.0)
        main_op = tf.group(same.initializer, other.assign(5.0))
        source = save_v1(tmp_path / "model", session, x, x * same + other, main_op=main_op)
    result = Rewritten(source)
    assert (result.frozen, list(result.model.variables)) == (1, [other.op.name])


def test_a_variable_that_two_nodes_name_stays(tmp_path):
    with v1_graph() as (session, x):
        scale = v1.Variable(2.0, name="scale", use_resource=True)
        alias = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="scale")
        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=alias, value=4.0)]):
            y = x * scale.read_value()
        source = save_v1(tmp_path / "model", session, x, y)
    assert "share its name" in Rewritten(source, runs=[run_v1]).declined


def test_a_second_run_changes_nothing(tmp_path):
    kernel = tf.Variable(weight())
    model = Rewritten(save_v2(tmp_path / "model", lambda x: x @ kernel, kernel=kernel)).model
    assert not passes.Pipeline.parse("freeze-variables").run(model).passes[0].changed
