import contextlib
import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.compiler.xla.experimental import xla_sharding
from tensorflow.python.tpu import tpu, tpu_replication

import passes
from passes.ir import DType, GraphpassError
from tests.graphs import Traced, run, v1_control_flow
from tests.tpu_partition.building import (
    annotate,
    assert_lowers_to,
    cut,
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

A, B, C, D = (ramp(2, 4, start=10 * at) for at in range(4))


def on_replicas(computation, *arrays, **options):
    """A graph that gives each replica one of the arrays."""
    feeds = {f"x{at}": array for at, array in enumerate(arrays)}
    return Traced(lambda **xs: replicate(computation, [[x] for x in xs.values()], **options), **feeds)


def total(x, groups=((0, 1),)):
    return raw.CrossReplicaSum(input=x, group_assignment=groups, name="total")


@given(tilings(), st.sampled_from(["lower-tpu", "lower-tpu,default", "default,lower-tpu"]))
def test_shards_come_in_row_major_order(tiling, pipeline):
    wholes, pieces = tiling.values(), list(tiling.pieces)

    def build(**xs):
        inputs = [[join(tf.unstack(x), pieces)] for x in xs.values()]
        results = replicate(lambda x: scramble(x) + total(x, [list(range(len(xs)))]), inputs, tiling.cores)
        return [cut(whole, pieces) for (whole,) in results]

    traced = Traced(build, **{f"x{at}": tiles(whole, pieces) for at, whole in enumerate(wholes)})
    assert_lowers_to(traced, [tiles(scramble(whole, np) + sum(wholes), pieces) for whole in wholes], pipeline)


def test_v1_ops_join_along_their_axis_and_minus_one_means_replicated():
    def build(a, b):
        joined = raw.TPUPartitionedInput(inputs=[a, b], partition_dim=1)
        first = raw.TPUPartitionedInput(inputs=[a, b], partition_dim=-1)
        halves = raw.TPUPartitionedOutput(inputs=joined, num_splits=2)
        return joined, halves, raw.TPUPartitionedOutput(inputs=first, num_splits=2, partition_dim=-1)

    joined = np.hstack([A, B])
    assert_lowers_to(
        Traced(build, {"a": None, "b": [None, 4]}, a=A, b=B), [joined, joined[:1], joined[1:], A, A]
    )


@pytest.mark.parametrize("shape", [(2, 4), None])
def test_copies_of_a_tile_are_read_once(shape):
    def build(a, b):
        return join([a, -a, b, -b], [2, 1, 2], has_copies=True, cores=[1, 0, 2, 3])

    assert_lowers_to(Traced(build, {"a": shape, "b": shape}, a=A, b=B), [np.vstack([A, B])])


@given(st.permutations(range(4)), st.sampled_from([1, 2, 4]))
def test_collectives_follow_the_listed_order(order, size):
    values, groups = [A, B, C, D], np.reshape(order, (-1, size)).tolist()

    def computation(x):
        return (
            total(x, groups),
            raw.AllToAll(
                input=x, group_assignment=groups, concat_dimension=0, split_dimension=1, split_count=size
            ),
            raw.CollectivePermute(input=x, source_target_pairs=list(itertools.pairwise(order))),
            gen_xla_ops.xla_all_reduce(x, groups, "Max", "CrossReplica"),
            gen_xla_ops.xla_all_reduce(x, groups, "Mean", "CrossReplica"),
            gen_xla_ops.xla_reduce_scatter(x, groups, 1, "Add"),
            xla.replica_id(),
        )

    def expected(replica):
        group = next(each for each in groups if replica in each)
        peers, place, rank = [values[each] for each in group], group.index(replica), order.index(replica)
        return (
            sum(peers),
            np.vstack([np.hsplit(peer, size)[place] for peer in peers]),
            values[order[rank - 1]] if rank else 0 * A,
            np.max(peers, 0),
            sum(peers) / size,
            np.hsplit(sum(peers), size)[place],
            np.int32(replica),
        )

    assert_lowers_to(on_replicas(computation, *values), [expected(replica) for replica in range(4)])


def looping(x, trips=3):
    return tf.while_loop(lambda i, _: i < trips, lambda i, v: (i + 1, 2 * v + total(v)), (0, x))[1]


def looped(a, b):
    for _ in range(3):
        a, b = 2 * a + (a + b), 2 * b + (a + b)
    return [a, b]


@pytest.mark.parametrize("pipeline", ["lower-tpu", "lower-tpu,default"])
@pytest.mark.parametrize(
    ("computation", "expected"),
    [
        (looping, looped(A, B)),
        (lambda x: tf.function(looping, autograph=False)(x), looped(A, B)),
        (lambda x: tf.cond(x[0, 0] >= 0, lambda: looping(x), lambda: x), looped(A, B)),
        (
            lambda x: tf.switch_case(tf.size(x) // 8, [lambda: x, lambda: x * total(x)]),
            [A * (A + B), B * (A + B)],
        ),
        (
            lambda x: tf.function(lambda: x + tf.cast(xla.replica_id(), x.dtype), autograph=False)(),
            [A, B + 1],
        ),
    ],
)
def test_replicas_advance_together_inside_functions(computation, expected, pipeline):
    assert_lowers_to(on_replicas(computation, A, B), expected, pipeline)


CONTROL_FLOWS = pytest.mark.parametrize("control_flow", [contextlib.nullcontext, v1_control_flow])


@CONTROL_FLOWS
@pytest.mark.parametrize("pipeline", ["lower-tpu", "lower-tpu,default"])
def test_only_the_loops_that_hold_a_collective_advance_together(control_flow, pipeline):
    def step(trip, x):
        own = tf.compat.v1.while_loop(lambda v: v[0, 0] < 12, lambda v: v + 5, [x])
        return trip + 1, looping(own)

    with control_flow():
        traced = on_replicas(lambda x: tf.while_loop(lambda trip, _: trip < 2, step, (0, x))[1], A, B)
    assert_lowers_to(traced, looped(*looped(A + 15, B + 5)), pipeline)


@CONTROL_FLOWS
def test_groups_may_be_computed_from_constants_and_handed_down(control_flow):
    def computation(x):
        together, apart = (tf.reshape(tf.range(2), shape) for shape in ([1, 2], [2, 1]))
        in_loop = tf.while_loop(lambda i, _: i < 2, lambda i, v: (i + 1, total(v, together)), (0, x))[1]
        in_branch = tf.cond(x[0, 0] >= 0, lambda: total(x, together), lambda: x)
        called = tf.function(total, autograph=False)
        return in_loop, in_branch, called(x, together), called(x, apart)

    with control_flow():
        traced = on_replicas(computation, A, B)
    assert_lowers_to(traced, [[2 * (A + B), A + B, A + B, own] for own in (A, B)])


@CONTROL_FLOWS
def test_groups_that_change_from_trip_to_trip_are_refused(control_flow):
    def computation(x):
        start = x, tf.constant([[0, 1]])
        return tf.while_loop(lambda *_: True, lambda v, g: (total(v, g), 1 - g), start)[0]

    with control_flow():
        traced = on_replicas(computation, A, B)
    with pytest.raises(GraphpassError, match="group_assignment must be a constant"):
        rewritten(traced, "lower-tpu")


@CONTROL_FLOWS
def test_replicas_that_part_ways_around_a_collective_raise(control_flow):
    with control_flow():
        traced = on_replicas(lambda x: looping(x, tf.cast(x[0, 0], tf.int32)), A, B)
    model, _ = rewritten(traced, "lower-tpu,default")
    with pytest.raises(tf.errors.InvalidArgumentError, match="different paths"):
        traced.run(model)


def test_each_replica_runs_its_own_v1_loop():
    def computation(x):
        return tf.compat.v1.while_loop(lambda v: v[0, 0] < 12, lambda v: v + 5, [x])

    with v1_control_flow():
        traced = on_replicas(computation, A, B)
    assert_lowers_to(traced, [A + 15, B + 5])


def test_hints_and_outside_compilation_leave_values_alone():
    def computation(x):
        split = xla_sharding.split(x, 0, 2, use_sharding_op=True)
        return tpu_replication.outside_compilation(lambda y: tf.strings.length(tf.as_string(y)), split)

    lengths = [np.vectorize(lambda v: len(f"{v:f}"), [np.int32])(each) for each in (A, B)]
    report = assert_lowers_to(on_replicas(computation, A, B, cores=2), lengths)
    assert report.ops_after["AsString"] == 2


@pytest.mark.parametrize("paddings", [[], [2, 4]])
def test_xla_tiles_are_padded_at_the_high_end(paddings):
    cutting = {"N": 4, "num_splits": [2, 2], "paddings": paddings}
    joining = {"num_concats": [2, 2], "paddings": paddings}

    def build(x):
        handle, fill = variable(B, "w")

        def computation(y):
            stored = raw.ReadVariableXlaSplitND(resource=handle, T=y.dtype, **cutting)
            given = raw.XlaSplitND(input=y, **cutting)
            with tf.control_dependencies(stored):
                write = raw.AssignVariableXlaConcatND(resource=handle, inputs=given, **joining)
            with tf.control_dependencies([write]):
                return *given, raw.XlaConcatND(inputs=stored, **joining), read(handle)

        with tf.control_dependencies([fill]):
            return replicate(computation, [[x]])

    padded = np.pad(A, [(0, size) for size in paddings or (0, 0)])
    assert_lowers_to(Traced(build, x=A), [tiles(padded, [2, 2]), B, A])


def test_inputs_that_were_padded_to_one_size_get_their_own_sizes_back():
    def build(a, b):
        return replicate(
            lambda x: tf.reduce_min(x, 0), [[a], [b]], maximum_shapes=[tf.TensorShape([None, 4])]
        )

    assert_lowers_to(Traced(build, {"a": [None, 4], "b": [None, 4]}, a=B[:1], b=C), [B[0], C[0]])


def test_what_the_pivot_waits_for_still_runs():
    def build(x):
        with tf.control_dependencies([tf.Assert(x > 0, ["negative"])]):
            return replicate(lambda: tf.constant(1.0), [[], []])

    traced = Traced(build, x=np.float32(1))
    model, _ = rewritten(traced, "lower-tpu,default")
    with pytest.raises(tf.errors.InvalidArgumentError, match="negative"):
        traced.run(model, x=-1)


def serving(computation, rows=None):
    """The layers that a TPU inference graph has: batching, the choice of a core, and a cluster."""
    spec = tf.TensorSpec([rows, 4])

    @tf.function(autograph=False)
    def clustered(x):
        return computation(x)

    on_tpu = clustered.get_concrete_function(spec)

    @tf.function(autograph=False)
    def batched(x):
        return raw.TPUPartitionedCall(
            args=[x], device_ordinal=raw.TPUOrdinalSelector(), Tout=[x.dtype], f=on_tpu
        )

    def build(x):
        limits = {"num_batch_threads": 1, "max_batch_size": 4, "batch_timeout_micros": 1}
        function = batched.get_concrete_function(spec)
        return raw.BatchFunction(
            in_tensors=[x],
            captured_tensors=[],
            f=function,
            Tout=[x.dtype],
            allowed_batch_sizes=[2, 4],
            **limits,
        )

    return Traced(build, {"x": [None, 4]}, x=ramp(3, 4))


def test_a_serving_graph_becomes_its_computation():
    traced = serving(lambda x: tpu.rewrite(tf.negative, [x]))
    assert assert_lowers_to(traced, [-ramp(3, 4)], "lower-tpu,default").ops_after == {
        "Placeholder": 1,
        "Neg": 1,
    }


def test_a_function_that_needs_whole_batches_still_gets_them():
    traced = serving(
        lambda x: tf.concat(replicate(tf.negative, [[half] for half in tf.split(x, 2)]), 1)[0], 4
    )
    assert_lowers_to(traced, [-ramp(3, 4)])


def training():
    def step():
        return raw.OutfeedEnqueue(input=raw.InfeedDequeue(dtype=tf.float32, shape=[2], name="infeed"))

    tpu.replicate(step, [[], []])


def test_tpu_code_that_no_output_needs_is_dropped():
    def build(x):
        tpu.initialize_system()
        training()
        tf.function(training, autograph=False)()
        with tf.device("/job:tpu_worker/device:TPU:0"):
            return -x

    report = assert_lowers_to(Traced(build, x=A), [-A])
    assert "InfeedDequeue" in report.notes[0]


def test_feeding_a_queue_op_makes_it_an_input():
    traced = Traced(
        lambda: replicate(lambda: -raw.InfeedDequeue(dtype=tf.float32, shape=[2], name="fed"), [[]])
    )
    model = passes.load(traced.graph_def, inputs=["fed"], outputs=traced.outputs)
    passes.Pipeline.parse("lower-tpu").run(model)
    assert run(passes.formats.graph_def_bytes(model), traced.outputs, {"fed:0": [1, 2]})[0].tolist() == [
        -1,
        -2,
    ]


def embedding(x):
    return raw.TPUEmbeddingActivations(embedding_variable=x, sliced_activations=x, table_id=0, lookup_id=0)


REFUSED = {
    "'InfeedDequeue'.*infeed": lambda: on_replicas(lambda x: raw.InfeedDequeue(dtype=x.dtype, shape=[]), A),
    "'TPUEmbeddingActivations'.*embeddings": lambda: on_replicas(embedding, A),
    "'XlaSpmdFullToShardShape'.*manual": lambda: on_replicas(
        lambda x: xla.spmd_full_to_shard_shape(x, manual_sharding=b""), A
    ),
    "'Neg'.*manual": lambda: on_replicas(lambda x: annotate(-x, b"{manual}"), A),
    "'pin'.*disagree": lambda: Traced(lambda x: join([x, x], [2, 1], cores=[1, 0]), x=A),
    "'pout'.*disagree": lambda: Traced(lambda x: cut(x, [2, 1, 2], has_copies=True), x=A),
    "'pin'.*packed": lambda: Traced(lambda x: join([x], [2, 1], is_packed=True), x=A),
    "'total'.*outside any cluster": lambda: Traced(total, x=A),
    "'total'.*each of 2 replicas": lambda: on_replicas(lambda x: total(x, [[0, 0]]), A, B),
    "'total'.*constant": lambda: on_replicas(lambda x: total(x, tf.cast(x, tf.int32)), A, B),
    "'CollectivePermute'.*distinct": lambda: on_replicas(
        lambda x: raw.CollectivePermute(input=x, source_target_pairs=[[0, 1], [1, 1]]), A, B
    ),
    "'cond'.*different paths": lambda: on_replicas(
        lambda x: tf.cond(x[0, 0] > 0, xla.replica_id, lambda: 7), A, B
    ),
    "'ConfigureDistributedTPU'.*topology": lambda: Traced(tpu.initialize_system),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_lowered_is_refused_by_name(message):
    with pytest.raises(GraphpassError, match=message):
        rewritten(REFUSED[message](), "lower-tpu")


def test_a_plain_graph_is_left_alone():
    _, report = rewritten(Traced(tf.negative, x=A), "lower-tpu")
    assert not report.passes[0].changed


def test_bfloat16_widens_only_when_asked():
    def computation(x):
        narrow = tf.cast(x, tf.bfloat16) * tf.constant(3, tf.bfloat16)
        rows = tf.map_fn(lambda row: row + row, narrow)
        return tf.cast(rows, tf.float32), rows, tf.bitcast(narrow, tf.uint16)

    x, bfloat16 = A + np.float32(1 / 1024), DType.BFLOAT16.numpy
    traced, rounded = on_replicas(computation, x), x.astype(bfloat16) * bfloat16.type(3)
    assert_lowers_to(
        traced, [(rounded + rounded).astype(np.float32), rounded + rounded, rounded.view(np.uint16)]
    )
    wide = [x * 6, (x * 6).astype(bfloat16), (x * 3).astype(bfloat16).view(np.uint16)]
    assert_lowers_to(traced, wide, "lower-tpu{widen-bfloat16=true}")
