"""Real builds in each precision, which need no TensorFlow. `pytest -m builds` selects them."""

import pytest

from bindings import tensorrt
from bindings.tensorrt_int8 import LayerKind, refusal
from passes.trt.engines.node import find_engines
from tests.trt.precision.models import batches, converted, convolutional, dense, distance, served

pytestmark = pytest.mark.builds


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 3e-3), ("bf16", 2e-2), ("int8", 4e-2)])
@pytest.mark.parametrize("make", [dense, convolutional])
def test_each_precision_builds(make, precision, tolerance):
    samples = batches(make())
    model, engine = converted(make(), precision=precision, samples=samples, workspace_bytes=2**28)
    (plan,) = find_engines(model)[0].plans
    assert (plan.tensorrt, len(plan.read())) == (tensorrt.version(), engine.plan_bytes)
    assert distance(served(model, samples[0]), served(converted(make())[0], samples[0])) < tolerance


def test_the_probe_foretells_what_builds_in_int8(capfd):
    refusal.cache_clear()
    model, engine = converted(convolutional(), precision="int8", samples=batches(convolutional()))
    kinds = [LayerKind[name] for name in ("CONVOLUTION", "DEPTHWISE", "TRANSPOSED", "MATRIX")]
    assert engine.int8_nodes == [kind.name for kind in kinds if refusal(kind) is None]
    kept = [(each.precision, each.reason, each.nodes) for each in engine.kept]
    assert kept == [("fp16", refusal(kind), [kind.name]) for kind in kinds if refusal(kind)]
    assert find_engines(model)[0].settings.precision == ("int8" if engine.int8_nodes else "fp16")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", LayerKind)
def test_a_refusal_names_the_library_and_the_layers(kind):
    expected = f"{tensorrt.version()} cannot build {kind.value} in INT8"
    assert refusal(kind) in (None, expected, f"{expected} without a GPU")
