from collections import Counter

import pytest
import tensorflow as tf
from hypothesis import given, settings

from passes import GraphpassError, Pipeline
from passes.ir.check import find_faults
from passes.manager.items import steps_of
from passes.manager.report import count_ops
from passes.testing import graphs
from passes.verify.native import fetch
from passes.verify.subject import Rejected


def test_graphs_are_valid_varied_and_give_the_default_passes_work():
    ops, changed = Counter(), set()

    @settings(max_examples=100, derandomize=True)
    @given(graphs(max_motifs=10))
    def survey(graph):
        model = graph.load()
        assert not list(find_faults(model))
        result = fetch(model, graph.feeds[0], graph.outputs)
        assert not isinstance(result, Rejected) or any(
            op in count_ops(model) for op in ("Assert", "CheckNumerics")
        )
        report = Pipeline("default").run(model)
        ops.update(report.ops_before)
        changed.update(record.name for record in report.passes if record.changed)

    survey()
    assert {"Switch", "Enter", "StatelessIf", "StatelessWhile", "PartitionedCall", "VarHandleOp"} <= set(ops)
    default = {str(step) for step in steps_of(Pipeline("default")._items)}
    assert len(changed) >= 0.8 * len(default), default - changed


@settings(max_examples=10)
@given(graphs(lambda x, y: tf.math.atan2(x, y), lambda x: tf.reshape(tf.math.atan2(x, x), [-1])))
def test_every_graph_has_one_of_the_users_blocks(graph):
    model = graph.load()
    assert count_ops(model)["Atan2"]


@settings(max_examples=10)
@given(graphs(ops=["Pad"], dtypes=["int32"]))
def test_ops_and_types_steer(graph):
    assert {"Pad", "PadV2", "MirrorPad"} & set(count_ops(graph.load()))
    assert "float" not in repr(graph)


def test_an_op_that_no_motif_makes_is_refused():
    with pytest.raises(GraphpassError, match="Did you mean 'Transpose'"):
        graphs(ops=["Transpos"])
