import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.tpu_partition.bridge import assert_bridge_accepts, run_mlir
from tests.tpu_partition.building import (
    annotate,
    assert_lowers_to,
    cut,
    join,
    ramp,
    raw,
    replicate,
    rewritten,
    scramble,
    sharding,
    tiles,
    tilings,
)

A = ramp(4, 6)


def canonical(traced, options=""):
    model, report = rewritten(traced, f"canonicalize-tpu{options}")
    return model, report.passes[0]


def partitioned_ops(text):
    """The op and attributes of each, from MLIR text."""
    return sorted(re.findall(r"(TPUPartitioned\w+)\"?\([^)]*\) <?(\{.*?\})", text))


@settings(max_examples=10)
@given(st.integers(1, 4), st.integers(2, 3), st.data())
def test_v1_to_v2_agrees_with_tensorflow(rank, cores, data):
    axes = data.draw(st.integers(-1, rank - 1)), data.draw(st.integers(0, rank - 1))
    dims = [[cores if at == axis else 1 for at in range(rank)] * (axis >= 0) for axis in axes]

    def build(x):
        whole = annotate(
            raw.TPUPartitionedInput(inputs=[x] * cores, partition_dim=axes[0]), sharding(dims[0])
        )
        ((result,),) = replicate(tf.negative, [[whole]], cores)
        shards = raw.TPUPartitionedOutput(inputs=result, num_splits=cores, partition_dim=axes[1])
        return annotate(shards[0], sharding(dims[1])), shards[1:]

    traced = Traced(build, x=ramp(*[cores] * rank))
    model, record = canonical(traced, "{reorder=false}")
    theirs = run_mlir(traced.load(), "tf-standard-pipeline,func.func(tf-tpu-partitioned-op-conversion)")
    assert record.fired["upgrade_to_v2"] == len(partitioned_ops(theirs)) == 2
    assert partitioned_ops(run_mlir(model, "tf-standard-pipeline")) == partitioned_ops(theirs)


def test_v1_stays_where_v2_would_not_import():
    def build(x, y):
        return raw.TPUPartitionedOutput(inputs=x, num_splits=2, partition_dim=-1), raw.TPUPartitionedInput(
            inputs=[y, y]
        )

    _, record = canonical(Traced(build, {"y": None}, x=A, y=A))
    assert not record.changed and len(record.declined) == 2


def chained(wholes, pieces, second_pieces=None, exposed=0):
    """Two clusters, the shards of the first feeding the second. `exposed` shards are outputs too."""
    cores = int(np.prod(pieces))

    def build(**xs):
        first = replicate(scramble, [[join(tf.unstack(x), pieces)] for x in xs.values()], cores, name="first")
        shards = [[tf.identity(shard) for shard in cut(whole, pieces)] for (whole,) in first]
        inputs = [[join(each, second_pieces or pieces)] for each in shards]
        return replicate(scramble, inputs, cores, name="second"), shards[-1][:exposed]

    return Traced(build, **{f"x{at}": tiles(whole, pieces) for at, whole in enumerate(wholes)})


@settings(max_examples=12)
@given(tilings())
def test_canonicalizing_changes_no_result_and_the_bridge_accepts_it(tiling):
    traced = chained(tiling.values(), list(tiling.pieces))
    expected = [scramble(scramble(whole, np), np) for whole in tiling.values()]
    assert_lowers_to(traced, expected, "canonicalize-tpu,lower-tpu")
    model, record = canonical(traced)
    assert record.fired == {"cancel_output_and_input": tiling.replicas, "reorder_inputs": 1}
    (reordered,) = model.graph.find("TPUPartitionedInputV2")
    assert [shard.node.op for shard in reordered.inputs] == ["TPUReplicatedInput"] * tiling.cores
    assert_bridge_accepts(model)
    assert_bridge_accepts(rewritten(traced, "default")[0])
    assert_bridge_accepts(rewritten(traced, "canonicalize-tpu,default,validate-tpu")[0])


@pytest.mark.parametrize("options", [{"second_pieces": [1, 2]}, {"exposed": 1}])
def test_shards_that_are_rearranged_or_needed_are_not_cancelled(options):
    model, record = canonical(chained([A, -A], [2, 1], **options))
    assert "cancel_output_and_input" not in record.fired
    assert_bridge_accepts(model)


def test_a_packed_input_is_spelled_out_for_each_core():
    traced = Traced(lambda x: replicate(scramble, [[join([y], [], is_packed=True)] for y in (x, -x)], 2), x=A)
    assert_bridge_accepts(canonical(traced)[0])
    assert_lowers_to(traced, [scramble(A, np), scramble(-A, np)], "canonicalize-tpu,lower-tpu")


def test_a_second_run_changes_nothing():
    _, report = rewritten(chained([A, -A], [2, 1]), "canonicalize-tpu,canonicalize-tpu")
    assert [record.changed for record in report.passes] == [True, False]


def test_the_general_passes_leave_a_cluster_whole():
    def computation(x):
        twice = [tf.transpose(tf.transpose(x)) * (tf.constant(2.0) + 1.0) for _ in range(2)]
        return tf.function(tf.add, autograph=False)(*twice), tf.shape(x), tf.constant(1.0)

    def build(x):
        constant = tf.constant(A)
        return replicate(computation, [[join([x, x], [2, 1])], [join([constant, constant], [2, 1])]], 2)

    traced = Traced(build, x=A)
    assert_bridge_accepts(rewritten(traced, "default,validate-tpu")[0])
    expected = [6 * np.vstack([A, A]), np.int32([8, 6]), np.float32(1)]
    assert_lowers_to(traced, [expected, expected], "default,lower-tpu")
