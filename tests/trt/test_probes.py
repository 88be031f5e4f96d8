from pathlib import Path

import numpy as np
import pytest

from passes.ir import GraphpassError, Signature
from passes.trt.conversion.store_probes import add_probes
from passes.trt.engines import probe
from passes.trt.engines.expected import Expected
from passes.trt.engines.node import find_engines
from passes.verify.tolerance import Tolerance
from tests.trt.serving import models
from tests.trt.serving.models import around_lgamma, batch, scaled


def chain(*steps, **options):
    model = models.chain(*steps, **options)
    model.signatures = {"serving_default": Signature({"x": "x:0"}, {"y": "y:0"})}
    return model


def probes_of(model):
    return [probe.read_probe(each.function, probe.probe_name(each)) for each in find_engines(model)]


def test_each_engine_gets_its_own_inputs_and_a_case_for_each_plan():
    model, x = chain("engine", "Lgamma", "engine", batches=[(1, 1, 1), (5, 5, 5), (1, 2, 4)]), batch(2)
    assert add_probes(model, [{"x:0": x}]) == []
    first, second = probes_of(model)
    assert [case.shapes for case in second.cases] == [((1, 3),), ((5, 3),), ((2, 3),)]
    repeated = x[[0, 1, 0, 1, 0]]
    np.testing.assert_array_equal(first.cases[1].outputs[0].values, scaled(repeated).ravel())
    np.testing.assert_allclose(second.cases[1].outputs[0].values, around_lgamma(repeated).ravel(), rtol=1e-5)


def test_a_probe_stays_small():
    model = chain("engine")
    add_probes(model, [{"x:0": batch(300_000)}])
    assert len(model.attachments[probe.probe_name(find_engines(model)[0])]()) < 350_000


def test_an_engine_that_gets_no_elements_gets_a_note():
    (note,) = add_probes(chain("engine"), [{"x:0": batch(0)}])
    assert "no self-check: one of its inputs is empty" in note


def test_a_sample_keeps_the_scale_of_the_whole_output_and_ignores_nan():
    want = np.ones(100_000, np.float32)
    want[:50_000], want[77_777] = np.nan, 1000
    sample, got = probe.OutputSample.of(Expected(want, 0.0)), np.nan_to_num(want)
    assert sample.difference(got + 5, Tolerance(0.01)) is None
    assert "differs" in sample.difference(got + 50, Tolerance(0.01))
    assert "has the shape [9]" in sample.difference(got[:9], Tolerance(0.01))


def test_a_newer_probe_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(probe, "FORMAT_VERSION", 2)
        add_probes(model := chain("engine"), [{"x:0": batch(2)}])
    with pytest.raises(GraphpassError, match="version 2"):
        probes_of(model)


def test_a_stored_probe_of_version_1_opens_whole():
    (engine,) = find_engines(model := chain("engine"))
    model.attachments["stored"] = (Path(__file__).parents[1] / "stored/probe_v1.npz").read_bytes
    stored = probe.read_probe(engine.function, "stored")
    assert [case.shapes for case in stored.cases] == [((1, 3),), ((5, 3),)]
    for case in stored.cases:
        y = scaled(*stored.inputs(case.shapes))
        assert case.outputs[0].difference(y, Tolerance(0)) is None
        assert case.outputs[0].difference(y + 1, Tolerance(0)) is not None
