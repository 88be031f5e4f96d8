import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given

import passes
from passes.ir import DType, GraphpassError, ShapeAttr
from passes.ops import infer_shapes
from passes.tpu_partition import describe_tpu, uses_tpu
from tests.graphs import Traced
from tests.tpu_partition.building import (
    cut,
    join,
    ramp,
    raw,
    replicate,
    rewritten,
    sharding,
    tilings,
    variable,
)


def two_by_two(x):
    """Two replicas of two cores."""
    inputs = [[join([x, x], [2, 1], name=f"pin{replica}")] for replica in range(2)]
    results = replicate(lambda whole: tf.negative(whole, name="work"), inputs, cores=2)
    return [cut(whole, [1, 2], name=f"pout{replica}") for replica, (whole,) in enumerate(results)]


VALID = Traced(two_by_two, x=ramp(3, 4))


def setting(node, **attrs):
    def edit(graph):
        for key, value in attrs.items():
            graph.node(node).set_attr(key, value)

    return edit


def feeding(node, position, dtype=DType.FLOAT32, shape=(3, 4), op="Placeholder"):
    def edit(graph):
        source = graph.add(op, attrs={"dtype": dtype, "shape": ShapeAttr(shape)})
        graph.node(node).set_input(position, source.output)

    return edit


def computing_before(node):
    def edit(graph):
        reader = graph.node(node)
        reader.set_input(0, graph.add("Neg", reader.inputs[:1], name="between").output)

    return edit


def add_metadata(graph):
    graph.add("TPUReplicateMetadata", attrs=graph.node("TPUReplicateMetadata").attrs, name="second")


def add_stray_input(graph):
    stray = graph.add("TPUPartitionedInput", [graph.value("x")] * 2, name="stray")
    graph.node("work").set_input(0, graph.add("Neg", stray.outputs).output)


def add_stray_output(graph):
    graph.add("TPUPartitionedOutput", [graph.value("pout0:0")], {"num_splits": 2}, name="stray")


FAULTS = [
    ("pin0", "operand-count", "declares 3", setting("pin0", N=3)),
    ("pin0", "packed", "not 2", setting("pin0", is_packed=True)),
    ("pin0", "shard-type", "int32", feeding("pin0", 1, dtype=DType.INT32)),
    (
        "pin0",
        "partition-dims",
        r"\[2\], which is shorter than the rank, 2",
        setting("pin0", partition_dims=[2]),
    ),
    ("pin0", "partition-dims", "positive", setting("pin0", partition_dims=[2, 0])),
    ("pin0", "shard-count", "4 shards, not 2", setting("pin0", partition_dims=[2, 2])),
    ("pin0", "equal-shards", r"\[3,4\], \[5,4\]", feeding("pin0", 1, shape=(5, 4))),
    ("pout0", "partition-dims", "shorter", setting("pout0", partition_dims=[])),
    ("pout0", "even-split", r"axis 1 of \[6,4\]", setting("pout0", partition_dims=[1, 3])),
    ("pin0", "sharding-form", "neither", setting("pin0", _XlaSharding=b"\xff")),
    ("pin0", "sharding-form", "V2 is {replicated}", setting("pin0", _XlaShardingV2=b"")),
    ("pin0", "sharding-kind", "maximal", setting("pin0", _XlaSharding=b"{maximal device=0}")),
    ("pin0", "sharding-rank", "rank, 2", setting("pin0", _XlaSharding=sharding([2, 1, 1]))),
    ("pin0", "sharding-agrees", "shards are 2 tiles", setting("pin0", _XlaSharding=sharding([1, 2]))),
    ("pin0", "sharding-agrees", "{replicated}", setting("pin0", _XlaSharding=b"")),
    ("work", "sharding-tuple", "1 outputs", setting("work", _XlaSharding=b"{{replicated},{replicated}}")),
    ("work", "sharding-rank", r"\[6,4\]", setting("work", _XlaSharding=sharding([1, 1, 2]))),
    ("work", "core-count", "device=2", setting("work", _XlaSharding=b"{maximal device=2}")),
    ("pout0", "core-count", "cores 0 to 1", setting("pout0", _XlaSharding=sharding([1, 2], [0, 5]))),
    ("pin1", "core-count", "is 4", setting("TPUReplicateMetadata", num_cores_per_replica=4)),
    ("input0", "replica-count", "2 operands", setting("TPUReplicateMetadata", num_replicas=3)),
    ("output0", "replica-count", "2 results", setting("TPUReplicateMetadata", num_replicas=3)),
    ("TPUReplicateMetadata", "metadata", "is 0", setting("TPUReplicateMetadata", num_replicas=0)),
    ("second", "metadata", "needs one", add_metadata),
    ("work", "metadata", "has none", setting("work", _tpu_replicate=b"other")),
    ("input0", "replicas-alike", "whole", feeding("input0", 1, shape=(6, 4))),
    ("output0", "replicas-alike", "between", computing_before("pout0")),
    ("input0", "cluster-edge", "between", lambda g: g.add("Neg", [g.value("input0")], name="between")),
    ("between", "cluster-edge", "reads from it and feeds it", computing_before("work")),
    ("output0", "cluster-edge", "reads 'between'", computing_before("output0")),
    ("stray", "adjacent", "Neg", add_stray_input),
    ("stray", "adjacent", "pout0:0", add_stray_output),
]


@pytest.mark.parametrize(("node", "rule", "values", "edit"), FAULTS)
def test_an_error_names_the_node_the_rule_and_the_values(node, rule, values, edit):
    model = VALID.load()
    edit(model.graph)
    with pytest.raises(GraphpassError, match=f"node '{node}' .* the rule {rule}: .*{values}"):
        passes.Pipeline.parse("validate-tpu").run(model)
    assert any(rule in fault for fault in describe_tpu(model)["faults"])


def test_a_valid_graph_is_left_as_it_is():
    model, _ = rewritten(VALID, "validate-tpu")
    assert model.version == VALID.load().version


@pytest.mark.parametrize(
    ("op", "shapes", "attrs", "rule"),
    [
        ("TPUPartitionedInput", [(2, 3), (2, 4)], {}, "equal-shards"),
        ("TPUPartitionedInput", [(None, 3), (None, 3)], {}, "static-variable"),
        ("TPUPartitionedInput", [(2, 3), (2, 3)], {"partition_dim": -2}, "partition-dims"),
        ("TPUPartitionedOutput", [(2, 3)], {"num_splits": 2}, "no-resource-output"),
    ],
)
def test_variables_are_checked_by_their_own_shapes(op, shapes, attrs, rule):
    model = passes.Model()
    declared = [{"dtype": DType.FLOAT32, "shape": ShapeAttr(shape)} for shape in shapes]
    model.graph.add(op, [model.graph.add("VarHandleOp", attrs=each).output for each in declared], attrs)
    with pytest.raises(GraphpassError, match=rule):
        passes.Pipeline.parse("validate-tpu").run(model)


@given(tilings())
def test_shapes_agree_with_tensorflow(tiling):
    known, pieces, axis = [], list(tiling.pieces), int(np.argmax(tiling.pieces))

    def build(x):
        whole = join([x] * tiling.cores, pieces)
        handle = join([variable(ramp(*tiling.shape), "w")[0]] * tiling.cores, pieces)
        known.extend(
            [
                whole,
                *cut(whole, pieces),
                join([x] * tiling.cores * 2, [*pieces, 2], has_copies=True),
                join([x], pieces, is_packed=True),
                join([x, x], []),
                raw.TPUPartitionedInput(inputs=[x] * 3, partition_dim=axis),
                *raw.TPUPartitionedOutput(inputs=x, num_splits=pieces[axis], partition_dim=axis),
                *raw.TPUPartitionedOutput(inputs=x, num_splits=2, partition_dim=-1),
                *raw.TPUReplicatedOutput(input=raw.TPUReplicatedInput(inputs=[x, x]), num_replicas=2),
                raw.ReadVariableOp(resource=raw.TPUReplicatedInput(inputs=[handle]), dtype=tf.float32),
                raw.AllToAll(
                    input=x,
                    group_assignment=[list(range(pieces[axis]))],
                    concat_dimension=(axis + 1) % len(pieces),
                    split_dimension=axis,
                    split_count=pieces[axis],
                ),
            ]
        )
        # Along one axis, TensorFlow's shape for AllToAll is not what its kernel yields.
        return known if len(pieces) > 1 else [known.pop(), *known]

    graph = Traced(build, x=ramp(*tiling.shape)).load().graph
    infer_shapes(graph)
    assert [graph.value(each.name).shape for each in known] == [tuple(each.shape) for each in known]


def test_replicas_do_not_share_an_unknown_size():
    traced = Traced(
        lambda x, y: replicate(tf.negative, [[x], [y]]), {"x": [None], "y": [None]}, x=[1.0], y=[1.0]
    )
    graph = traced.load().graph
    infer_shapes(graph)
    assert len({graph.value(name).shape for name in ("x", "y", *traced.outputs)}) == 4


def test_the_description_has_clusters_replicas_and_shardings():
    described = json.loads(json.dumps(describe_tpu(VALID.load())))
    (cluster,) = described["clusters"]
    assert (cluster["replicas"], cluster["cores_per_replica"], cluster["inputs"]) == (2, 2, ["input0"])
    rows = {
        each["node"]: (each["shape"], each["layout"], each["sharding"]) for each in described["shardings"]
    }
    assert rows["pout1"] == ("[6,4]", "1x2 tiles", "{devices=[1,2]0,1}")
    assert described["faults"] == []


def test_only_tpu_graphs_use_a_tpu():
    model = Traced(lambda x: tf.negative(x), x=1.0).load()
    assert not uses_tpu(model) and describe_tpu(model) is None
    model.graph.node("Neg").set_device("/job:worker/device:TPU:0")
    assert uses_tpu(model) and uses_tpu(VALID.load())
