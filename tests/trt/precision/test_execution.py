"""Every tensor that a calibration sees, against TensorFlow's."""

import numpy as np
import pytest
import tensorflow as tf

import passes
from bindings import MissingExtraError, tensorflow
from passes.ir import GraphpassError
from passes.trt.precision.estimates import estimate
from passes.trt.precision.execution import Execution
from passes.trt.precision.samples import SampleReader
from tests.graphs import Traced, v1_control_flow
from tests.trt.converters.draw import cases_of
from tests.trt.converters.engines import assert_close
from tests.trt.engines import normal

X = normal(3, 4)


def observed(model, feeds):
    seen = {}
    with Execution(model, lambda value, array: seen.setdefault(value.name, []).append(array)) as execution:
        execution.run(SampleReader(model).read("the sample", feeds))
    return seen


def check(graph):
    seen = observed(graph.load(), graph.feeds)
    for name, want in zip(graph.outputs, graph.run(), strict=True):
        np.testing.assert_allclose(seen[name][0], want, rtol=1e-5, atol=1e-6)
    return seen


@pytest.mark.parametrize("op", [*sorted(estimate), "ResizeBilinear", "StatelessCase", "TensorListStack"])
def test_the_converters_cases_come_out_right(op):
    for case in cases_of(op):
        wanted = {n: want for n, want in zip(case.outputs, case.expected[0]) if want.dtype == np.float32}
        if wanted:
            model = passes.load(case.graph_def, inputs=case.inputs, outputs=case.outputs)
            seen = observed(model, dict(zip(case.inputs, case.feeds[0])))
            for name, want in wanted.items():
                assert_close(seen[name][0], want, 1e-4, case.name)


def doubled_thrice(x):
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.add(y, y, "twice")), [0, x])[1]


def test_each_trip_of_a_loop_is_seen():
    seen = check(Traced(doubled_thrice, x=X))
    np.testing.assert_array_equal(
        next(each for name, each in seen.items() if "twice" in name), [X * 2, X * 4, X * 8]
    )


@pytest.mark.parametrize("taken", [True, False])
def test_tensorflow_1_control_flow_is_followed(taken):
    def function(x, p):
        return tf.tanh(tf.cond(p, lambda: tf.constant(X) * 3, lambda: tf.exp(x))), tf.sin(doubled_thrice(x))

    with v1_control_flow():
        assert ("cond/Exp:0" in check(Traced(function, x=X, p=taken))) != taken


@pytest.mark.parametrize("pipeline", ["", "default"])
def test_state_comes_from_a_session(tmp_path, pipeline):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [2.0]), 5.0)

    @tf.function(input_signature=[tf.TensorSpec([2], tf.string)])
    def serve(word):
        found = module.table.lookup(word)
        tf.debugging.assert_positive(found)
        return {"y": tf.square(found, "squared") + tf.random.uniform([])}

    tf.saved_model.save(module, str(tmp_path), signatures=serve)
    passes.Pipeline.parse(pipeline).run(model := passes.load(tmp_path))
    seen = observed(model, np.array(["a", "b"]))
    assert [each[0].tolist() for name, each in seen.items() if "squared" in name] == [[4, 25]]


def test_attributes_that_a_file_leaves_out_take_their_defaults():
    graph = Traced(lambda x: tf.abs(tf.signal.rfft(x)), x=X)
    for node in graph.graph_def.node:
        node.attr.pop("Tcomplex", None)
    check(graph)


def test_a_failing_op_names_the_sample_and_the_node():
    with pytest.raises(GraphpassError, match=r"^the sample: node 'pick' .* is not in \[0, 3\)"):
        check(Traced(lambda i: tf.gather(X, i, name="pick"), i=np.int32([7])))


def test_without_tensorflow_the_op_that_needs_it_is_named(monkeypatch):
    monkeypatch.setattr(tensorflow, "is_installed", lambda: False)
    check(Traced(lambda x: tf.nn.softmax(tf.matmul(x, normal(4, 4))), x=X))
    with pytest.raises(MissingExtraError, match=r"\(Lgamma\) needs tensorflow"):
        check(Traced(tf.math.lgamma, x=X))
