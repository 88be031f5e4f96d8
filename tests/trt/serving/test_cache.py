import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import passes
from bindings import tensorrt
from passes.testing.backend import InterpreterBackend
from passes.trt.engines import build
from passes.trt.engines.node import find_engines
from passes.trt.runtime import PlanError
from passes.trt.segmentation.digest import segment_digest
from passes.trt.serving import keys
from tests.trt.serving.models import SCALE, batch, chain, scaled

pytestmark = pytest.mark.usefixtures("quick_builds")


class Recording(InterpreterBackend):
    """Records what it is asked to load. Its engines have compiled a kernel."""

    def __init__(self, refused=()):
        self.refused, self.loads = refused, []

    def load(self, plan, kernels, node, profile):
        if bytes(plan) in self.refused:
            raise PlanError("built for another GPU")
        self.loads.append((profile[0][1][0], kernels))
        executable = super().load(plan, kernels, node, profile)
        executable.compiled_kernels = lambda: b"kernels"
        return executable


def serve(model, sizes, backend=None, **options):
    served = passes.trt.load(model, backend=backend or Recording(), strict=True, **options)
    for size in sizes:
        assert_array_equal(served.signatures["serving_default"](x=batch(size))["y"], scaled(batch(size)))
    return served.statistics


def test_drops_the_least_recently_used():
    backend, model = Recording(), chain("engine", batches=[(size,) * 3 for size in (1, 2, 3)])
    statistics = serve(model, [1, 2, 1, 3, 1, 2], backend, max_cached_engines=2)
    assert [size for size, _ in backend.loads] == [1, 2, 3, 2]
    assert (statistics.engine_calls, statistics.builds, statistics.evictions) == (6, 0, 2)


def test_uses_the_plans_built_ahead_before_building():
    backend, model = Recording(), chain("engine", batches=[(1, 4, 8), (2, 2, 2)])
    statistics = serve(model, [2, 1, 8, 9], backend, build_new_shapes=True, warm_up=False)
    assert [size for size, _ in backend.loads] == [2, 4, 4]
    assert statistics.builds == 1


def test_plans_and_kernels_come_back_from_disk(tmp_path):
    assert serve(chain("engine"), [1, 2], cache_dir=tmp_path).builds == 1
    backend = Recording()
    warm = serve(chain("engine"), [2, 1], backend, cache_dir=tmp_path)
    assert (warm.builds, warm.disk_hits) == (0, 1)
    assert backend.loads == [(1, b"kernels")]

    backend = Recording()
    backend.identity = "another GPU"
    serve(chain("engine"), [1], backend, cache_dir=tmp_path)
    assert backend.loads == [(1, None)]
    for path in tmp_path.glob("*.plan"):
        path.write_bytes(path.read_bytes()[:-1])
    assert serve(chain("engine"), [1], cache_dir=tmp_path).builds == 1


@pytest.mark.parametrize("defect", ["is for tensorrt", "checksum", "missing", "another GPU"])
def test_a_stale_or_damaged_plan_is_rebuilt_once(defect, monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(build, "compile_network", lambda *arguments: b"old plan")
        if defect == "is for tensorrt":
            patch.setattr(tensorrt, "version", lambda: "tensorrt 8.0")
        model = chain("engine", batches=[(1, 2, 4)])
    if defect == "checksum":
        model.attachments = dict.fromkeys(model.attachments, lambda: b"old plan"[::-1])
    if defect == "missing":
        model.attachments.clear()
    refused = [b"old plan"] if defect == "another GPU" else []
    with pytest.warns(RuntimeWarning, match=f"rebuilt its engine: .*{defect}"):
        first = serve(model, [1, 4], Recording(refused), cache_dir=tmp_path)
    second = serve(model, [3], Recording(refused), cache_dir=tmp_path)
    assert (first.builds, first.rebuilds, second.builds, second.disk_hits) == (1, 1, 0, 1)


def test_the_key_covers_all_that_a_plan_depends_on(monkeypatch):
    def key(edit=lambda function: None, size=1, gpu="A", changes=None, **options):
        (engine,) = find_engines(chain("engine", **options))
        edit(engine.function)
        settings = dataclasses.replace(engine.settings, **changes or {})
        return keys.plan_name(segment_digest(engine.function), settings, (((size, 3),) * 3,), gpu)

    def rewire(function):
        function.node("AddV2").set_input(0, function.node("Mul").output)

    assert key() == key()
    found = [
        key(),
        key(rewire),
        key(lambda function: function.node("Abs").set_attr("alpha", 0.5)),
        key(op="Neg"),
        key(scale=SCALE + np.float32([0, 0, 1e-6])),
        key(scale=SCALE.reshape(1, 3)),
        key(size=2),
        key(changes={"precision": "fp16"}),
    ]
    monkeypatch.setattr(tensorrt, "plans_are_gpu_specific", lambda: False)
    assert key(gpu="A") == key(gpu="B")
    monkeypatch.setattr(tensorrt, "plans_are_gpu_specific", lambda: True)
    found.append(key(gpu="B"))
    assert key(gpu="A") != key(gpu="B")
    monkeypatch.setattr(tensorrt, "version", lambda: "tensorrt 99")
    found.append(key(gpu="B"))
    assert len(set(found)) == len(found)
