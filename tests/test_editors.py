"""What a type checker and completion know after `import passes`."""

import re

import pytest

import passes
from tests.api_page import ROOT

PROGRAM = """
import passes
model = passes.load("model")
passes.trt.convert(model, precision="fp16")
passes.grappler.enable("default")
passes.bench.run(model)
passes.lod("model")  # wrong
passes.trt.conver(model)  # wrong
passes.trt.convert(model, precision="fp61")  # wrong
"""


def test_completion_offers_the_subpackages():
    assert {"load", "trt", "grappler", "bench"} <= set(dir(passes))


def test_mypy_rejects_only_the_mistakes(monkeypatch, tmp_path):
    api = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    # With the project's settings, it shares the cache of the type check.
    (path := tmp_path / "program.py").write_text(PROGRAM)
    out = api.run([str(path)])[0]
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert list(map(int, re.findall(r"program\.py:(\d+): error", out))) == wrong, out
