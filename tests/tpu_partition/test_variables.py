"""Each graph is lowered as it is and after canonicalization, which treats variables in another way."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from passes.ir import GraphpassError
from tests.graphs import Traced, v1_control_flow
from tests.tpu_partition.bridge import assert_bridge_accepts
from tests.tpu_partition.building import (
    assert_lowers_to,
    join,
    ramp,
    raw,
    read,
    replicate,
    rewritten,
    scramble,
    tiles,
    tilings,
    variable,
)

W, X, Y = ramp(4, 2), ramp(4, 2, start=10), ramp(4, 2, start=50)
# How each op changes a variable, in TensorFlow and in NumPy.
UPDATES = {
    "none": (lambda h, x: tf.no_op(), lambda w, x: w),
    "assign": (lambda h, x: raw.AssignVariableOp(resource=h, value=x), lambda w, x: x),
    "add": (lambda h, x: raw.AssignAddVariableOp(resource=h, value=x), lambda w, x: w + x),
    "subtract": (lambda h, x: raw.AssignSubVariableOp(resource=h, value=x), lambda w, x: w - x),
    "descend": (
        lambda h, x: raw.ResourceApplyGradientDescent(var=h, alpha=2.0, delta=x),
        lambda w, x: w - 2 * x,
    ),
}


def updating(update, shards, wrap, inputs, cores):
    """Each replica updates `wrap(handles)` and reads it back; afterwards the host reads every variable."""

    def build(**xs):
        handles, fills = zip(*(variable(shard, f"w{at}") for at, shard in enumerate(shards)))
        handle = wrap(list(handles))

        def computation(x):
            with tf.control_dependencies([update(handle, x)]):
                return scramble(read(handle))

        with tf.control_dependencies(fills):
            results = replicate(computation, [[x] for x in xs.values()], cores)
        with tf.control_dependencies(results[0]):
            return results, [read(each) for each in handles]

    return Traced(build, **{f"x{at}": x for at, x in enumerate(inputs)})


def assert_all_ways_give(traced, expected):
    for pipeline in ("lower-tpu", "lower-tpu,default", "canonicalize-tpu,lower-tpu", "default,lower-tpu"):
        assert_lowers_to(traced, expected, pipeline)


@settings(max_examples=12)
@given(tilings(), st.sampled_from(list(UPDATES)), st.booleans())
def test_a_partitioned_variable_acts_as_one(tiling, name, is_replicated):
    (update, updated), cores, inputs = UPDATES[name], tiling.cores, tiling.values(3)

    def shards_of(wholes):
        return [
            each
            for whole in wholes
            for each in ([whole] * cores if is_replicated else tiles(whole, tiling.pieces))
        ]

    def wrap(handles):
        dims = [] if is_replicated else list(tiling.pieces)
        by_replica = [join(handles[at : at + cores], dims) for at in range(0, len(handles), cores)]
        return raw.TPUReplicatedInput(inputs=by_replica, is_mirrored_variable=True)

    traced = updating(update, shards_of(tiling.values()), wrap, inputs, cores)
    after = [updated(w, x) for w, x in zip(tiling.values(), inputs)]
    assert_all_ways_give(traced, [[scramble(w, np) for w in after], shards_of(after)])
    model, report = rewritten(traced, "canonicalize-tpu")
    # A write becomes a second result, which the bridge would miswire if there are several replicas.
    is_split = name == "none" or (name != "descend" and tiling.replicas == 1)
    assert report.passes[0].fired["split_variable"] == is_split
    assert_bridge_accepts(model)


SHARED = {
    "whole": ([W], lambda handles: handles[0]),
    "packed": ([W], lambda handles: raw.TPUReplicatedInput(inputs=handles, is_packed=True)),
    "packed cores": (
        [W],
        lambda h: raw.TPUReplicatedInput(inputs=[join(h, [], is_packed=True) for _ in "ab"]),
    ),
    "tiled": (tiles(W, [2, 1]), lambda handles: join(handles, [2, 1])),
}


@pytest.mark.parametrize("sharing", SHARED)
@pytest.mark.parametrize("name", ["none", "add"])
def test_replicas_see_their_own_updates_of_a_shared_variable_and_the_first_is_kept(sharing, name):
    (update, updated), (shards, wrap) = UPDATES[name], SHARED[sharing]
    seen = [scramble(updated(W, x), np) for x in (X, Y)]
    assert_all_ways_give(
        updating(update, shards, wrap, [X, Y], 2), [seen, np.split(updated(W, X), len(shards))]
    )


def test_a_variable_is_updated_inside_a_loop():
    def thrice(handle, x):
        def body(i):
            with tf.control_dependencies([raw.AssignAddVariableOp(resource=handle, value=x)]):
                return i + 1

        return tf.while_loop(lambda i: i < 3, body, [0])[0]

    traced = updating(thrice, *SHARED["tiled"], [X, Y], 2)
    assert_all_ways_give(traced, [scramble(W + 3 * X, np), scramble(W + 3 * Y, np), tiles(W + 3 * X, [2, 1])])


def test_a_write_that_no_output_waits_for_runs_with_its_cluster():
    def build(x):
        handle, fill = variable(W, "w")
        with tf.control_dependencies([fill]):
            ((result,),) = replicate(
                lambda y: (raw.AssignAddVariableOp(resource=handle, value=y), -y)[1], [[x]]
            )
        with tf.control_dependencies([result]):
            return read(handle)

    assert_all_ways_give(Traced(build, x=X), [W + X])


def test_the_host_reads_and_writes_a_partitioned_variable_around_a_cluster():
    def build():
        handles, fills = zip(*(variable(tile, f"w{at}") for at, tile in enumerate(tiles(W, [2, 1]))))
        with tf.control_dependencies(fills):
            whole = join(list(handles), [2, 1])
        ((result,),) = replicate(scramble, [[read(whole)]], 2)
        with tf.control_dependencies([raw.AssignVariableOp(resource=whole, value=result)]):
            return [read(handle) for handle in handles]

    traced = Traced(build)
    assert_all_ways_give(traced, tiles(scramble(W, np), [2, 1]))
    model, report = rewritten(traced, "canonicalize-tpu")
    assert report.passes[0].fired["split_variable"] == 2
    assert_bridge_accepts(model)


@pytest.mark.parametrize(("results", "splits"), [(1, 2), (2, 0)])
def test_the_host_splits_the_writes_of_several_replicas_only_for_a_sole_result(results, splits):
    def build(x):
        stored = []
        for replica, outputs in enumerate(replicate(lambda y: [-y, y * y][:results], [[x], [2 * x]], 2)):
            handles = [variable(tile, f"w{replica}{at}")[0] for at, tile in enumerate(tiles(W, [2, 1]))]
            write = raw.AssignVariableOp(resource=join(handles, [2, 1]), value=outputs[0])
            with tf.control_dependencies([write]):
                stored += [tf.concat([read(handle) for handle in handles], 0), *outputs[1:]]
        return stored

    traced = Traced(build, x=X)
    assert_all_ways_give(traced, [[-x, x * x][:results] for x in (X, 2 * X)])
    model, report = rewritten(traced, "canonicalize-tpu")
    assert report.passes[0].fired["split_variable"] == splits
    assert splits == 0 or len(model.graph.find("TPUPartitionedOutputV2")) == 2


def test_a_gather_from_a_tiled_variable_needs_no_temporary_one():
    def build(x):
        handles, fills = zip(*(variable(tile, f"w{at}") for at, tile in enumerate(tiles(W, [2, 1]))))
        with tf.control_dependencies(fills):
            inputs = [[join(list(handles), [2, 1]), x]]
        return replicate(
            lambda table, rows: raw.ResourceGather(resource=table, indices=rows, dtype=tf.float32), inputs, 2
        )

    assert assert_lowers_to(Traced(build, x=[3, 0]), [W[[3, 0]]]).ops_after["VarHandleOp"] == 2


def test_the_host_cannot_use_a_tiled_variable_as_one_handle():
    with pytest.raises(GraphpassError, match=r"'pin'.*'VariableShape' needs it whole"):
        rewritten(
            Traced(lambda: raw.VariableShape(input=join([variable(W, n)[0] for n in "ab"], [2, 1]))),
            "lower-tpu",
        )


@pytest.mark.parametrize("control_flow", [contextlib.nullcontext, v1_control_flow])
def test_a_loop_on_the_host_runs_the_cluster_and_its_writes_on_each_trip(control_flow):
    def build(x, y):
        handle, fill = variable(W, "w")

        def step(z):
            raw.AssignAddVariableOp(resource=handle, value=z)
            return z

        def body(trip, _):
            ((first,), (second,)) = replicate(step, [[x + trip], [y]])
            with tf.control_dependencies([first, second]):
                return trip + 1, read(handle)

        with tf.control_dependencies([fill]):
            start = tf.constant(0.0), tf.identity(x)
        return tf.while_loop(lambda trip, _: trip < 3, body, start, parallel_iterations=1)[1]

    with control_flow():
        traced = Traced(build, x=X, y=Y)
    assert_all_ways_give(traced, [W + 3 * X + 3])


def test_a_function_with_a_seeded_generator_is_not_copied_for_its_temporary_variables():
    @tf.function(autograph=False)
    def step(handle):
        noise = raw.RandomUniform(shape=W.shape, dtype=tf.float32, seed=1, name="noise")
        return replicate(lambda y: (raw.AssignAddVariableOp(resource=handle, value=y), y)[1], [[noise]] * 2)

    def calling(names):
        return Traced(lambda: [step(variable(W, name)[0]) for name in names])

    rewritten(calling("a"), "lower-tpu")
    with pytest.raises(GraphpassError, match=r"'noise'.*several callers"):
        rewritten(calling("ab"), "lower-tpu")


def test_a_written_variable_may_enter_a_cluster_in_one_way_only():
    def build(x):
        handles = [variable(W, name)[0] for name in "ab"]
        mirrored = raw.TPUReplicatedInput(inputs=handles, name="mirrored")
        return replicate(
            lambda y: [read(handles[0]), raw.AssignVariableOp(resource=mirrored, value=y)], [[x], [x]]
        )

    with pytest.raises(GraphpassError, match=r"'mirrored'.*another way"):
        rewritten(Traced(build, x=X), "lower-tpu")
