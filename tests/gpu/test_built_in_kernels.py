"""tests/trt/plugins checks the references against TensorFlow."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from passes.ops.families.suppression import SINGLE_CLASS, WITH_OVERLAPS
from tests.trt.plugins import detections

pytestmark = pytest.mark.gpu


def assert_equal_to_the_reference(gpu, make_call, seeds):
    for seed in range(seeds):
        call = make_call(np.random.default_rng(seed))
        served = call.served()
        with gpu.scope() as scope:
            outputs, _ = served.enqueue(scope, [scope.to_device(x) for x in call.inputs], ())
            outputs = scope.to_host(outputs)
        for got, want in zip(outputs, served.on_host(call.inputs), strict=True):
            assert_array_equal(got, want, f"seed {seed}", strict=True)


@pytest.mark.parametrize("count", [0, 1, 70, 1500, 9000])
@pytest.mark.parametrize("op", SINGLE_CLASS)
def test_suppression_of_one_class(gpu, op, count):
    count = min(count, 2100) if op == WITH_OVERLAPS else count
    seeds = 40 if count < 100 else 10
    assert_equal_to_the_reference(gpu, lambda rng: detections.single_class(rng, op, count), seeds)


@pytest.mark.parametrize(("count", "seeds"), [(0, 3), (1, 10), (70, 30), (2500, 8)])
def test_combined_suppression(gpu, count, seeds):
    assert_equal_to_the_reference(gpu, lambda rng: detections.combined(rng, count), seeds)


@pytest.mark.parametrize("length", [0, 1, 100, 2048, 2049, 16385, 140_000])
def test_top_k(gpu, length):
    assert_equal_to_the_reference(gpu, lambda rng: detections.top_k(rng, length), 10)


@pytest.mark.parametrize(("tile", "tiles"), [(4, 9), (50, 5), (512, 1), (512, 6)])
def test_tiled_suppression(gpu, tile, tiles):
    assert_equal_to_the_reference(gpu, lambda rng: detections.tiled(rng, tile, tiles), 20)
