"""What `assert_equivalent` compares besides a model and passes, and the shapes that a block can ask for."""

import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings

import passes
from bindings import tensorrt
from passes.testing import assert_equivalent, graphs, shaped
from passes.trt.network import registry
from tests.graphs import Traced
from tests.manager.models import chain

needs_tensorrt = pytest.mark.skipif(not tensorrt.is_installed(), reason="needs TensorRT")


def test_two_models_are_compared():
    assert_equivalent(chain("Neg", "Neg"), chain())
    with pytest.raises(AssertionError, match=r"in the second model, .*'y'"):
        assert_equivalent(chain("Abs"), chain())


def test_feeds_are_what_runs():
    assert_equivalent(chain("Relu"), chain("Relu6"), feeds={"x": [[1, 2, 3]]})
    with pytest.raises(AssertionError, match="in the second model"):
        assert_equivalent(chain("Relu"), chain("Relu6"), feeds=[{"x": [[1, 2, 3]]}, {"x:0": [[1, 2, 7]]}])
    with pytest.raises(passes.GraphpassError, match="there is no input 'z'"):
        assert_equivalent(chain(), "cse", feeds={"z": 1})


@needs_tensorrt
def test_a_converter_is_compared_with_tensorflow(monkeypatch):
    monkeypatch.setattr(registry, "_converters", dict(registry.converters()))
    model = Traced(lambda x: tf.exp(tf.square(x)), x=np.ones((2, 3), np.float32)).load()
    assert_equivalent(model, passes.trt.converter("Square")(lambda net, node, x: x * x))
    with pytest.raises(AssertionError, match=r"(?s)first layer at fault: node 'Square'"):
        assert_equivalent(model, passes.trt.converter("Square")(lambda net, node, x: x + x))

    @passes.trt.converter("Square")
    def declining(net, node, x):
        raise passes.trt.Unsupported("not today")

    with pytest.raises(AssertionError, match=r"no engine was built.*\ndeclined: Square: not today"):
        assert_equivalent(model, declining)


@needs_tensorrt
def test_a_whole_conversion_is_compared_with_tensorflow():
    convert = functools.partial(passes.trt.convert, min_segment_size=1)
    assert assert_equivalent(chain("Exp", "Tanh", shape=(2, 3)), convert).ops_after["PartitionedCall"] == 1


@shaped(x=(None, "n"), y=3, w=("n", range(7, 9)), constants=["w"])
def product(x, y, w):
    assert (x.shape[0], x.shape[1], y.shape.rank, w.op.type) == (None, w.shape[0], 3, "Const")
    assert w.shape[1] in (7, 8)
    return tf.matmul(x, w, name="asked")


@settings(max_examples=10, deadline=None)
@given(graphs(product, max_motifs=2))
def test_a_block_gets_the_shapes_that_it_asks_for(case):
    assert b"asked" in case.graph_def


def test_shapes_must_fit_the_block():
    with pytest.raises(passes.GraphpassError, match="must name the block's parameters"):
        shaped(y=2)(lambda x: x)
    with pytest.raises(passes.GraphpassError, match="a shape without None"):
        shaped(w=(None, 2), constants=["w"])
