import runpy
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import tensorflow as tf

from passes import Pipeline
from passes.manager.plugins import load_installed_plugins
from passes.testing import assert_equivalent, graphs
from tests.docs.reader import ROOT, run_tests_in
from tests.graphs import Traced
from tests.registry import forgetting

EXAMPLES = ROOT / "examples"


@pytest.fixture
def printed_by(capsys):
    def run(name):
        with forgetting(EXAMPLES):
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out.splitlines()

    return run


def test_some_test_runs_each_example():
    # The README's `make demo` runs the demo.
    users = [ROOT / "Makefile", *ROOT.glob("tests/**/*.py")]
    text = "".join(path.read_text() for path in users)
    assert [path.name for path in EXAMPLES.glob("*.py") if path.stem not in text] == []


def test_the_custom_pass_passes_its_property_test():
    with forgetting(EXAMPLES):
        run_tests_in(EXAMPLES / "test_custom_pass.py")


def test_the_pipeline_in_code_fuses_what_folding_has_uncovered(printed_by):
    text, *steps, left = printed_by("pipeline_in_code.py")
    assert (
        "fold-constants{max-bytes=4096},if{has-op=[Mul]}(fuse-subtraction)" in text
        and "fold-scales" not in text
    )
    assert any(step.startswith("fuse-subtraction: ") for step in steps)
    assert "Sub" in left and "Transpose" not in left


def test_the_grappler_plugin_changes_a_running_function(printed_by):
    assert printed_by("grappler_plugin.py") == [
        "before: [ 0.  4. 10.]",
        "during: [0. 4. 6.]",
        "after:  [ 0.  4. 10.]",
    ]


def test_the_package_builds_and_its_entry_point_brings_its_passes(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=EXAMPLES / "package", check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    with forgetting(tmp_path / "site"):
        load_installed_plugins.cache_clear()
        assert str(Pipeline("mine")).endswith(",fuse-squared-difference")
        assert_equivalent(graphs(lambda a, b: tf.square(a - b)), "fuse-squared-difference")
        assert Traced(lambda z: tf.square(z - 1j), z=np.complex64(2)).rewrite("mine").ops["Square"] == 1
