import pytest

from bindings import tensorrt
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.workarounds import Fault


@pytest.mark.parametrize(
    ("is_rtx", "version", "applies"),
    [(True, "1.4.0.76", True), (True, "1.7.0.1", False), (True, "1.10.0.1", False), (False, "10.9.0", True)],
)
def test_a_fault_applies_until_the_release_that_fixes_it(monkeypatch, is_rtx, version, applies):
    monkeypatch.setattr(tensorrt.library(), "__version__", version)
    monkeypatch.setattr(tensorrt, "is_rtx", lambda: is_rtx)
    assert Fault((1, 4), fixed_in=(1, 7)).applies == applies
    assert Fault((1, 4)).applies


def test_a_fixed_fault_costs_no_layers(monkeypatch):
    def layer_count():
        net = Net()
        net.matmul(net.input("a", "float32", [2, 1, 3]), net.input("b", "float32", [2, 3, 4]))
        return net.network.definition.num_layers

    assert layer_count() == 4
    monkeypatch.setattr(tensorrt, "is_rtx", lambda: True)
    monkeypatch.setattr(workarounds, "ONE_ROW_PRODUCT", Fault((1, 0), fixed_in=(1, 1)))
    assert layer_count() == 1
