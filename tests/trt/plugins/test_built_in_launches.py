"""What is launched for a built-in kernel, on a simulated driver. tests/gpu runs the kernels."""

import re

import numpy as np
import pytest

from bindings import MissingExtraError, nvrtc
from passes.trt import plugins
from passes.trt.plugins import launch
from passes.trt.runtime import Queue
from tests.trt.plugins import detections
from tests.trt.runtime import simulated

_CALLS = {
    "one class": lambda rng: detections.single_class(rng, "NonMaxSuppressionV5", 9),
    "combined": lambda rng: detections.combined(rng, 9),
    "top k": lambda rng: detections.top_k(rng, 20_000),
    "tiled": lambda rng: detections.tiled(rng, 4, 2),
}


def enqueue(monkeypatch, served, inputs):
    simulated.install(monkeypatch)
    with Queue().scope() as scope:
        return served.enqueue(scope, [scope.to_device(x) for x in inputs], ())


@pytest.mark.parametrize("name", _CALLS)
def test_arguments_have_the_types_that_the_source_declares(monkeypatch, name):
    launched = []

    class Recorded:
        def __init__(self, device, source, name):
            self.parameters = re.search(rf"\b{name}\(([^)]*)\)", source)[1].split(",")

        def launch(self, stream, grid, block, shared_bytes, arguments):
            declared = ["u8" if "*" in each else "i8" if "long" in each else "f4" for each in self.parameters]
            launched.append([each.dtype for each in arguments] == declared)

    monkeypatch.setattr(launch, "_loaded", Recorded)
    call = _CALLS[name](np.random.default_rng(0))
    enqueue(monkeypatch, call.served(), call.inputs)
    assert launched and all(launched)


def test_without_nvrtc_the_node_falls_back_and_does_not_try_again(monkeypatch):
    attempts = []

    def missing(source, capability):
        attempts.append(source)
        raise MissingExtraError("Compiling a CUDA kernel needs NVRTC")

    monkeypatch.setattr(nvrtc, "compile_source", missing)
    call = _CALLS["combined"](np.random.default_rng(0))
    served = call.served()
    for _ in range(2):
        with pytest.raises(plugins.Unsupported, match="needs NVRTC"):
            enqueue(monkeypatch, served, call.inputs)
    assert len(attempts) == 1
