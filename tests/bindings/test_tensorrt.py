import gc
import sys
import threading
import types

import ml_dtypes
import numpy as np
import pytest

from bindings import MissingExtraError, tensorrt

pytestmark = pytest.mark.skipif(not tensorrt.is_installed(), reason="needs TensorRT")

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16, np.int8, np.uint8, np.int32, np.int64, np.bool_]


def relu_network(shape):
    network, trt = tensorrt.Network(), tensorrt.library()
    x = network.definition.add_input("x", trt.float32, shape)
    y = network.definition.add_activation(x, trt.ActivationType.RELU).get_output(0)
    network.definition.mark_output(y)
    return network


def add_mismatched_sum(network):
    trt = tensorrt.library()
    a, b = (network.definition.add_input(f"x{size}", trt.float32, (size,)) for size in (2, 3))
    return network.definition.add_elementwise(a, b, trt.ElementWiseOperation.SUM).get_output(0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_weights_outlive_their_array_and_read_back(dtype, shape):
    def values(start):
        return (start + np.arange(np.prod(shape))).astype(dtype).reshape(shape[::-1]).T

    network = tensorrt.Network()
    layers = [network.definition.add_constant(shape, network.weights(values(start))) for start in (0, 1)]
    gc.collect()
    for start, layer in enumerate(layers):
        assert tensorrt.numpy_dtype(layer.get_output(0).dtype) == dtype
        np.testing.assert_array_equal(network.array(layer.weights).reshape(shape), values(start))


def test_a_large_plan_goes_through_a_file(monkeypatch):
    wanted = bytes(relu_network((2, 3)).build())
    monkeypatch.setattr(tensorrt, "_STREAMED_BYTES", 0)
    plan = relu_network((2, 3)).build()
    assert (type(plan.obj).__name__, plan[:16], len(plan)) == ("mmap", wanted[:16], len(wanted))


def test_contiguous_weights_are_not_copied():
    network, array = tensorrt.Network(), np.frombuffer(bytes(24), np.float32)
    assert np.shares_memory(network.weights(array).numpy(), array)


def test_unsupported_dtype_is_named():
    with pytest.raises(ValueError, match="float64"):
        tensorrt.dtype_of(np.float64)


def test_errors_are_collected_not_printed(capfd):
    network = tensorrt.Network()
    assert tensorrt.shape_of(add_mismatched_sum(network)) is None
    assert "broadcast" in " ".join(network.take_errors())
    assert network.take_errors() == []
    assert capfd.readouterr() == ("", "")


def test_errors_stay_on_their_thread():
    def fail():
        other = tensorrt.Network()
        assert tensorrt.shape_of(add_mismatched_sum(other)) is None

    network = tensorrt.Network()
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    assert network.take_errors() == []


def test_builds_static_and_dynamic_plans():
    assert memoryview(relu_network((2, 3)).build()).nbytes > 0
    profiles = [{"x": ((1, 3), (2, 3), (4, 3))}, {"x": ((5, 3), (5, 3), (9, 3))}]
    assert memoryview(relu_network((-1, 3)).build(profiles, 1 << 20, tf32=False)).nbytes > 0


@pytest.mark.parametrize("profiles", [[], [{"x": ((4, 3), (2, 3), (1, 3))}], [{"x": ((1,), (2,), (4,))}]])
def test_failed_build_gives_tensorrts_reason(profiles):
    with pytest.raises(tensorrt.BuildError, match="Error Code"):
        relu_network((-1, 3)).build(profiles)


def fake_library(name, version, has_gpu=True):
    def builder(logger):
        if not has_gpu:
            raise TypeError("pybind11::init(): factory function returned nullptr")

    module = types.ModuleType(name)
    module.__version__, module.Builder = version, builder
    module.ILogger = type("ILogger", (), {"Severity": types.SimpleNamespace(ERROR=1)})
    return module


@pytest.fixture
def install(monkeypatch):
    def replace(full, rtx):
        monkeypatch.setitem(sys.modules, "tensorrt", full)
        monkeypatch.setitem(sys.modules, "tensorrt_rtx", rtx)
        tensorrt.library.cache_clear()

    yield replace
    tensorrt.library.cache_clear()


@pytest.mark.parametrize(
    ("has_gpu", "rtx", "version"),
    [
        (True, "1.4.0.76", "tensorrt 10.9.0.34"),
        (False, "1.4.0.76", "tensorrt-rtx 1.4.0.76"),
        (False, "1.10.0.1", "tensorrt-rtx 1.10.0.1"),
    ],
)
def test_full_tensorrt_is_preferred_where_it_works(install, has_gpu, rtx, version):
    install(fake_library("tensorrt", "10.9.0.34", has_gpu), fake_library("tensorrt_rtx", rtx))
    assert tensorrt.version() == version
    assert tensorrt.plans_are_gpu_specific() == has_gpu


def test_missing_library_says_what_to_install(install):
    install(None, None)
    with pytest.raises(MissingExtraError, match=r"^[^\n]*graphpass\[rtx\][^\n]*$"):
        tensorrt.library()
