import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import passes
from tests.core.faulty_fusions import FAULTY, SOUND, differs_in_stock, normalized, traced
from tests.core.rule_tables import fired_exactly, numbers, table
from tests.graphs import Traced, v1_control_flow
from tests.trt.engines import WholeEngine

PASSES = "remove-identities,block-faulty-fusions"


@table(*FAULTY)
def test_a_faulty_pattern_is_blocked_once_and_for_all(label, function):
    graph = traced(function)
    assert label in fired_exactly(PASSES, graph)
    model = graph.load()
    passes.Pipeline("default").run(model)
    assert not any(record.changed for record in passes.Pipeline("default").run(model).passes)


@table(*SOUND)
def test_a_sound_pattern_may_still_fuse(label, function):
    fired = traced(function).rewrite("default", rtol=1e-5, atol=1e-5).fired
    assert not [name for name in fired if name.startswith("block_")]


def test_a_layer_norm_gains_no_node_unless_its_rank_is_unknown():
    for shape, barriers in (([2, 3, 6], 0), (None, 1)):
        graph = Traced(lambda x: normalized(x, [2], [6]), {"x": shape}, x=numbers(2, 3, 6))
        result = graph.rewrite("default")
        assert (result.fired["block_normalization"], result.ops["Snapshot"]) == (1, barriers)


@pytest.mark.parametrize("is_invariant", [True, False])
def test_a_slice_of_a_stacked_invariant_keeps_waiting_for_its_loop(is_invariant):
    def function(x, trips):
        def step(i, y):
            return i + 1, tf.stack([y, x if is_invariant else tf.tanh(y)], 1)[:, 1]

        return tf.while_loop(lambda i, y: i < trips, step, [0, x * 2])[1]

    with v1_control_flow():
        graph = Traced(function, x=numbers(1, 3), trips=np.int32(2))
    assert graph.rewrite("block-faulty-fusions").fired["block_slicing_out_an_invariant"] == is_invariant


def dilated_with_its_shape_ensured(shape):
    def function(x):
        y = tf.nn.atrous_conv2d(x, numbers(3, 3, 2, 2), 2, "SAME")
        y = tf.nn.relu(tf.nn.bias_add(y, numbers(2)))
        return tf.ensure_shape(y, shape), tf.raw_ops.OnesLike(x=y) * 2

    return Traced(function, {"x": shape}, x=numbers(2, 3, 4, 2))


@pytest.mark.parametrize(
    ("shape", "is_at_risk"),
    [([2, None, 4, 2], True), ([2, 3, None, 2], True), ([2, None, None, 2], False), ([2, 3, 4, 2], False)],
)
def test_a_dilated_convolution_with_one_known_side_is_not_taken_for_square(shape, is_at_risk):
    graph = dilated_with_its_shape_ensured(shape)
    result = graph.rewrite("default", rtol=1e-5, atol=1e-5)
    assert result.fired["block_equated_sides"] == is_at_risk
    assert not any(record.changed for record in passes.Pipeline("default").run(result.model).passes)
    assert differs_in_stock(graph, "prune") == is_at_risk
    assert not differs_in_stock(graph, "default")


def test_an_engine_does_without_the_reshape_that_hides_a_shape():
    pytest.importorskip("tensorrt_rtx")
    ops = WholeEngine(dilated_with_its_shape_ensured([2, None, 4, 2])).check().ops
    assert not ops["Reshape"] and not ops["BatchToSpaceND"] and not ops["BiasAdd"]


def test_results_are_kept_with_grappler_and_onednn_on():
    done = subprocess.run(
        [sys.executable, "-m", "tests.core.faulty_fusions"],
        env=os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        check=True,
    )
    assert json.loads(done.stdout.splitlines()[-1])["default"] == []
