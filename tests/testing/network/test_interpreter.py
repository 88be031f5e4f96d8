import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from passes.testing.network import NetworkError, evaluate, layers
from tests.testing.network.builder import ramp


def test_every_result_is_rounded_to_its_dtype(net):
    x = net.input(np.float16([300, 2]))
    net.check(net.binary("DIV", net.binary("PROD", x, x), x), np.float16([np.inf, 2]))
    one, big = (net.constant(np.array([value], ml_dtypes.bfloat16)) for value in (1, 256))
    net.check(net.binary("SUB", net.binary("SUM", big, one), big), np.zeros(1, ml_dtypes.bfloat16))


def test_half_sums_accumulate_in_float32(net):
    x = net.input(np.ones((4096, 2), np.float16))
    net.check(net.add("reduce", x, net.trt.ReduceOperation.SUM, 1, False), np.float16([4096, 4096]))


def test_observer_sees_live_layers_in_their_dtype(net):
    x, seen = net.input(np.float16([1, -2])), []
    live, dead = (net.layer("unary", x, net.trt.UnaryOperation.NEG) for _ in range(2))
    live.name, dead.name = "live", "dead"
    net.run(live.get_output(0), observe=lambda name, array: seen.append((name, array.dtype, array.tolist())))
    assert seen == [("live", np.float16, [-1, 2])]


def test_long_chains_neither_recurse_nor_keep_dead_values(net):
    x = net.input(np.ones(1 << 14, np.float32))
    for _ in range(1200):
        x = net.add("unary", x, net.trt.UnaryOperation.NEG)
    tracemalloc.start()
    try:
        (result,) = net.run(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (result == 1).all()
    assert peak < 100 * result.nbytes


def test_outputs_do_not_alias_weights(net):
    weights = ramp(3)
    assert not np.shares_memory(net.run(net.constant(weights))[0], weights)


@pytest.mark.parametrize("feeds", [{}, {"x0": ramp(3)}, {"x0": np.zeros(2)}, {"x0": ramp(2), "y": ramp(2)}])
def test_wrong_inputs_are_refused(net, feeds):
    net.definition.mark_output(net.add("identity", net.input(ramp(2))))
    with pytest.raises(NetworkError, match="x0"):
        evaluate(net.network, feeds)


def test_dimensions_of_one_name_must_agree(net):
    a, b = net.input(ramp(1), dynamic=True), net.input(ramp(2), dynamic=True)
    a.set_dimension_name(0, "batch")
    b.set_dimension_name(0, "batch")
    with pytest.raises(NetworkError, match="'batch' is both 1 and 2"):
        net.run(net.binary("SUM", a, b))


@pytest.mark.parametrize("dynamic", [False, True])
def test_shapes_that_do_not_broadcast_are_refused(net, dynamic):
    with pytest.raises(NetworkError, match="broadcast"):
        net.run(net.binary("SUM", net.input(ramp(2), dynamic), net.input(ramp(3), dynamic)))


def test_an_attribute_that_tensorrt_refused_is_reported(net):
    y = net.add("pooling_nd", net.input(ramp(1, 1, 2, 2)), net.trt.PoolingType.MAX, (1, 1), stride_nd=(0, 0))
    with pytest.raises(NetworkError, match="setStrideNd"):
        net.run(y)


@pytest.mark.parametrize("wrong", [ramp(3), np.int32([0, 1])])
def test_results_are_held_to_tensorrts_inference(net, monkeypatch, wrong):
    monkeypatch.setitem(layers.KERNELS, "IDENTITY", lambda layer, x: wrong)
    with pytest.raises(NetworkError, match=r"TensorRT inferred float32 \(2,\)"):
        net.run(net.add("identity", net.input(ramp(2))))


def test_unmodelled_layers_are_named(net):
    with pytest.raises(NetworkError, match=r"RAGGED_SOFTMAX.*does not model"):
        net.run(net.add("ragged_softmax", net.input(ramp(1, 2, 3)), net.input([[[1], [2]]])))
