"""Samples and tables, as `convert` takes them."""

import json
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.formats import graph_def_bytes
from passes.ir import GraphpassError, Signature
from tests.graphs import Traced
from tests.trt.engines import normal
from tests.trt.precision.models import batches, converted, convolutional, dense

SAMPLES = batches(dense())


def table_of(model, samples, **options):
    model = passes.load(graph_def_bytes(model), inputs=["x"], outputs=["y"])
    return passes.trt.convert(model, precision="fp16", samples=samples, dry_run=True, **options).table


def simulated(model=None, **options):
    return graph_def_bytes(converted(model or dense(), precision="int8", simulate=True, **options)[0])


def test_every_form_of_samples_gives_the_same_table(tmp_path):
    for number, x in enumerate(SAMPLES):
        np.savez(tmp_path / f"{number}.npz", **{"x" if number else "arr_0": x.astype(np.float64)})
    (tmp_path / "README").write_text("not a sample")
    forms = [tmp_path, ({"x:0": x} for x in SAMPLES), [(x,) for x in SAMPLES], map(tf.constant, SAMPLES)]
    want = table_of(dense(), SAMPLES)
    assert (want.samples, want.largest[""]["x:0"]) == (4, np.abs(SAMPLES).max())
    assert [table_of(dense(), form) for form in forms] == [want] * len(forms)


def test_samples_are_not_kept():
    earlier = []

    def samples():
        for x in SAMPLES * 3:
            # The first one becomes the probe.
            assert sum(each() is not None for each in earlier[1:]) <= 1
            earlier.append(weakref.ref(x := x.copy()))
            yield x

    assert table_of(dense(), samples()).samples == 12


def test_a_sample_may_serve_one_signature_of_several():
    graph = Traced(lambda x, z: [tf.matmul(v, normal(4, 4)) for v in (x, z)], x=normal(2, 4), z=normal(2, 4))
    model = graph.load()
    model.signatures = {key: Signature({key: f"{key}:0"}, {"y": y}) for key, y in zip("xz", graph.outputs)}
    options = {"precision": "int8", "simulate": True, "min_segment_size": 1}
    first, second = passes.trt.convert(model, samples=[{"x": normal(2, 4)}], **options).engines
    assert first.int8_nodes and "no sample reached it" in second.kept[0].reason


def test_a_saved_table_stands_for_its_samples(tmp_path):
    table = table_of(dense(), SAMPLES, calibration="entropy")
    table.save(tmp_path / "table.json")
    want = simulated(samples=SAMPLES, calibration="entropy")
    assert (
        simulated(table=tmp_path / "table.json")
        == simulated(table=table)
        == want
        != simulated(samples=SAMPLES, percentile=90)
    )


@pytest.mark.parametrize(
    ("model", "edit", "message"),
    [
        (dense(1.001), {}, "another model.* 'first' has other weights"),
        (convolutional(), {}, "another model.* lacks the layer"),
        (dense(), {"largest": {"": {"z:0": 1}}}, "another model.* no tensor 'z:0'"),
        (dense(), {"version": 2}, "format version 2.* upgrade graphpass"),
        (dense(), {"format": None}, "is not a calibration table"),
        (dense(), {"limits": []}, "damaged"),
        (dense(), {"limits": {"": {"x:0": -1}}}, "damaged"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(tmp_path, model, edit, message):
    table_of(dense(), SAMPLES).save(path := tmp_path / "table.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    with pytest.raises(GraphpassError, match=message):
        simulated(model, table=path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "int8 needs the ranges"),
        ({"samples": SAMPLES, "precision": "fp32"}, "not fp32"),
        ({"samples": SAMPLES, "table": "t.json"}, "not both"),
        ({"samples": SAMPLES, "calibration": "mean"}, "one of max, percentile, entropy"),
        ({"samples": SAMPLES, "percentile": 101}, "at most 100"),
        ({"samples": SAMPLES, "calibration": "max", "percentile": 99}, "takes no percentile"),
        ({"precision": "fp16", "calibration": "max"}, "needs samples"),
        ({"precision": "fp16", "simulate": True}, "only the precision int8"),
        ({"table": "absent.json"}, "absent.json: No such file"),
        ({"samples": "absent"}, "samples absent: No such file"),
        ({"samples": "."}, "holds no .npz file"),
        ({"samples": "cut/a.npz"}, "a.npz: it is no NumPy file"),
        ({"samples": "cut/b.npy"}, "b.npy: it is no NumPy file"),
        ({"samples": SAMPLES[0]}, "iterable of batches"),
        ({"samples": iter(())}, "no samples"),
        ({"samples": [SAMPLES[0], {"X": 1}]}, "sample 2: the model has no input 'X'"),
        ({"samples": [{}]}, r"lacks the inputs \['x'\]"),
        ({"samples": [SAMPLES[0][0]]}, r"must have shape \[\?,64\], not \[64\]"),
        ({"samples": [SAMPLES[0] > 0]}, "must be float32, not bool"),
    ],
)
def test_a_bad_request_is_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cut").mkdir()
    (tmp_path / "cut/a.npz").write_bytes(b"PK\3\4")
    (tmp_path / "cut/b.npy").write_bytes(b"\x93NUMPY\1\0\2\0{\n")
    with pytest.raises(GraphpassError, match=message):
        converted(dense(), **{"precision": "int8", **options})


def test_calibrating_does_not_import_tensorflow():
    script = (
        "import sys; from tests.trt.precision.models import *; model = convolutional();"
        "assert converted(model, precision='int8', samples=batches(model), simulate=True)[1].int8_nodes;"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=passes.__path__[0] + "/..", check=True)
