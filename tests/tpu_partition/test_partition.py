import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.python.tpu import tpu

from passes.ir import GraphpassError
from passes.tpu_partition import describe_tpu
from tests.graphs import Traced
from tests.tpu_partition.bridge import assert_bridge_accepts
from tests.tpu_partition.building import (
    TOPOLOGY,
    assert_lowers_to,
    cut,
    ramp,
    raw,
    replicate,
    rewritten,
    scramble,
    tilings,
)

A = ramp(4, 6)
PLAIN = Traced(lambda x, y: tpu.rewrite(tf.add, [x, y]), {"y": [None, 6]}, x=A, y=A)


@settings(max_examples=15)
@given(tilings(), st.data())
def test_partitioning_then_lowering_gives_the_original_results(tiling, data):
    feeds = {f"x{at}": whole for at, whole in enumerate(tiling.values())}
    traced = Traced(lambda **xs: replicate(scramble, [[x] for x in xs.values()]), **feeds)
    tiled, partly = ("x".join(map(str, each)) for each in (tiling.pieces, (1, *tiling.pieces[1:])))
    first = data.draw(st.sampled_from([tiled, partly, "replicated"]))
    last = data.draw(st.sampled_from([tiled, "replicated"]))
    text = f"partition-tpu{{inputs=[x0@{first}],outputs=[out0@{last}],cores={tiling.cores}}}"

    model, report = rewritten(traced, f"{text},validate-tpu")
    assert (
        sum(count for op, count in report.ops_after.items() if "TPUPartitioned" in op) == 2 * tiling.replicas
    )
    assert (
        len(model.graph.node("TPUReplicateMetadata").attr("device_assignment"))
        == 4 * tiling.cores * tiling.replicas
    )
    assert_bridge_accepts(model)
    for middle in ("", "canonicalize-tpu,", "default,"):
        assert_lowers_to(
            traced, [scramble(whole, np) for whole in feeds.values()], f"{text},{middle}lower-tpu"
        )


def test_the_ops_get_their_shardings_and_the_cluster_its_cores(tmp_path):
    (tmp_path / "topology").write_bytes(TOPOLOGY.serialized())
    options = f'inputs=[x@2x2,input1@2x1],outputs=[output0@4x1],topology="{tmp_path / "topology"}"'
    model, report = rewritten(PLAIN, f"partition-tpu{{{options}}}")
    described = describe_tpu(model)
    assert described["clusters"][0]["cores_per_replica"] == 4
    assert [each["sharding"] for each in described["shardings"]] == [
        "{devices=[2,2]0,1,2,3}",
        "{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}",
        "{devices=[4,1]0,1,2,3}",
    ]
    assert report.notes == ["the size of axis 0 of input1 must now be a multiple of 2"]
    assert_bridge_accepts(model)


def test_of_several_replicas_and_results_only_the_inputs_are_partitioned():
    def computation(x):
        total = raw.CrossReplicaSum(input=x, group_assignment=[[0, 1]])
        return total, raw.CollectivePermute(input=x, source_target_pairs=[[0, 1]]), tf.transpose(x)

    traced = Traced(lambda x: replicate(computation, [[x], [-x]]), x=A)
    assert_bridge_accepts(rewritten(traced, "partition-tpu{inputs=[x@2x1]}")[0])
    with pytest.raises(GraphpassError, match="'cluster': TensorFlow's MLIR bridge miswires"):
        rewritten(traced, "partition-tpu{outputs=[out0@2x1]}")


def test_tensorflow_still_miswires_them():
    """When this fails, the refusal above can go. Outputs of two shapes make the mistake an error."""

    def build(x):
        results = replicate(lambda y: (-y, tf.transpose(y)), [[x], [-x]], cores=2)
        return [tf.concat(cut(whole, [2, 1]), 0) for each in results for whole in each]

    with pytest.raises(tf.errors.OpError, match="ConcatV2"):
        assert_bridge_accepts(Traced(build, x=A).load())


def test_a_cluster_without_a_topology_is_reported():
    assert "no topology" in rewritten(PLAIN, "partition-tpu{inputs=[x@2x1]}")[1].notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("cores=2", "needs inputs or outputs"),
        ("inputs=[x]", "write NAME@2x1"),
        ("inputs=[input@2x1]", "no input 'input'. Did you mean"),
        ("inputs=[x@2]", "one number for each axis"),
        ("inputs=[x@3x1]", r"axis 0 of \[4,6\] has no 3 equal pieces"),
        ("inputs=[x@2x1,input0@1x2]", "two shardings"),
        ("inputs=[x@2x1,y@1x3]", "cannot be spread over 3 cores"),
        ("inputs=[x@replicated]", "set `cores`"),
        ("outputs=[out0@2x1],cores=4", "a tile for each of the 4 cores"),
        ("inputs=[x@2x1],cluster=other", "the model has cluster"),
        ("inputs=[x@2x1],topology=missing", "cannot read the topology"),
        ("inputs=[x@2x1]},partition-tpu{inputs=[input0@2x1]", "partitioned already"),
        ("inputs=[x@2x1]},partition-tpu{inputs=[y@2x2],cores=4", "already has 2 cores"),
    ],
)
def test_a_sharding_that_does_not_fit_is_refused(options, message):
    with pytest.raises(GraphpassError, match=message):
        rewritten(PLAIN, f"partition-tpu{{{options}}}")
