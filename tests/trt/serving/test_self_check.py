import numpy as np
import pytest

import passes
from passes.formats import graph_def_bytes
from passes.testing import InterpreterBackend
from passes.trt.conversion.store_probes import add_probes
from passes.trt.engines.node import find_engines
from passes.trt.engines.probe import probe_name
from passes.trt.serving import FallbackError, FallbackWarning
from passes.trt.serving.self_check import WrongPlanWarning
from tests.trt.serving.models import batch, scaled
from tests.trt.test_probes import chain


class Miscompiling(InterpreterBackend):
    """Plans are off by one while `is_wrong` holds for their settings."""

    def __init__(self, is_wrong):
        super().__init__()
        self.is_wrong, self.shapes = is_wrong, []

    def load(self, plan, kernels, node, profile):
        executable, error = super().load(plan, kernels, node, profile), int(self.is_wrong(node.settings))
        enqueue = executable.enqueue

        def off(scope, inputs):
            self.shapes.append(inputs[0].shape)
            return [y + error for y in enqueue(scope, inputs)]

        executable.enqueue = off
        return executable


def probed(batches=((1, 2, 4),), **settings):
    model = chain("engine", batches=batches, **settings)
    assert add_probes(model, [{"x:0": batch(2, seed=1)}]) == []
    return model


def serve(model, backend, **options):
    served = passes.trt.load(model, backend=backend, **options)
    return served, lambda x: served.signatures["serving_default"](x=x)["y"]


def test_a_right_plan_is_checked_once_also_after_saving(tmp_path):
    (tmp_path / "model.pb").write_bytes(graph_def_bytes(probed()))
    served, call = serve(tmp_path / "model.pb", backend := Miscompiling(lambda settings: False), strict=True)
    call(batch(3)), call(batch(4))
    assert backend.shapes == [(2, 3), (3, 3), (4, 3)] and not served.statistics.builds


@pytest.mark.parametrize(
    ("is_wrong", "remedy"),
    [(lambda s: s.pipeline != "", "build without fusions"), (lambda s: s.precision != "fp32", "in float32")],
)
def test_a_wrong_plan_gives_way_to_a_more_cautious_build(is_wrong, remedy):
    with pytest.warns(WrongPlanWarning, match=remedy):
        served, call = serve(probed(precision="fp16"), Miscompiling(is_wrong))
    np.testing.assert_array_equal(call(batch(3)), scaled(batch(3)))
    assert served.statistics.rebuilds == 1 and not served.statistics.fallbacks


def test_the_native_function_runs_if_every_build_is_wrong():
    served, call = serve(probed(), Miscompiling(lambda settings: True))
    with pytest.warns(FallbackWarning, match="fails the self-check"):
        np.testing.assert_array_equal(call(batch(3)), scaled(batch(3)))
    builds = served.statistics.builds
    np.testing.assert_array_equal(call(batch(3)), scaled(batch(3)))
    assert (served.statistics.builds, served.statistics.engine_calls) == (builds, 0)


@pytest.mark.parametrize("batches", [[(1, 2, 4)], [(1, 1, 1), (7, 7, 7)], []])
def test_a_wrong_plan_of_any_shape_is_an_error_if_strict(batches):
    with pytest.raises(FallbackError, match="fails the self-check"):
        _, call = serve(
            probed(batches), Miscompiling(lambda s: s.pipeline != ""), strict=True, build_new_shapes=True
        )
        call(batch(7))


def test_a_damaged_probe_is_a_warning():
    model = probed()
    model.attachments[probe_name(find_engines(model)[0])] = lambda: b"PK\3\4"
    with pytest.warns(RuntimeWarning, match="runs unchecked.*damaged"):
        np.testing.assert_array_equal(serve(model, InterpreterBackend())[1](batch(3)), scaled(batch(3)))
