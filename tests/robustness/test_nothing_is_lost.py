import io
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from passes import GraphpassError
from passes.formats.files.arrays import npz_bytes
from passes.trt.precision.table import read_table
from tests.robustness.conftest import contents
from tests.stored.samples import V1


@pytest.fixture
def old(tmp_path):
    """An earlier output, at `out`."""
    (tmp_path / "out").mkdir()
    for name in ("precious", "saved_model.pb"):
        (tmp_path / "out" / name).write_text("old")
    return tmp_path / "out"


@pytest.mark.parametrize("command", ["optimize", "trt"])
def test_an_output_is_replaced_only_by_force(graphpass, refused, model, old, command):
    assert "out: already exists. Use --force" in refused(command, "model", "-o", "out")
    graphpass(command, "model", "-o", "out", "--force")
    assert (old / "saved_model.pb").exists() and not (old / "precious").exists()
    assert sorted(os.listdir()) == ["model", "out"]


@pytest.mark.parametrize(
    "command",
    [
        "optimize model -o new --report old.json",
        "optimize model -o new --dump out",
        "run model --shape x=1x64 -o old.json",
    ],
)
def test_so_is_every_other_file_that_is_written(refused, model, old, command):
    Path("old.json").write_text('{"version": 1}')
    assert "Use --force" in refused(*command.split())


@pytest.mark.parametrize(
    "target",
    ["model", "model/", ".", "..", "model/new", "model/saved_model.pb", "link", "link/new.pb", "hard.pb"],
)
def test_not_even_force_touches_the_input(refused, model, target):
    Path("link").symlink_to("model")
    Path("hard.pb").hardlink_to("model/saved_model.pb")
    assert "the input" in refused("optimize", "model", "-o", target, "--force")


def test_nor_a_folder_that_holds_a_feed_or_a_plugin(refused, model, old):
    (old / "mine.py").touch()
    (old / "x.npz").write_bytes(b"PK\x05\x06" + bytes(18))
    for options in (["--plugin", "out/mine.py"], ["--feed", "out/x.npz"]):
        assert "the input" in refused("optimize", "model", "-o", "out", "--force", *options)


@pytest.mark.parametrize("target", ["out", "new", "new.pb"])
def test_a_write_that_fails_midway_changes_nothing(graphpass, model, old, tmp_path, target):
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    # As on a full disk, the system takes the first bytes of a file and refuses the rest.
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        error = graphpass("optimize", "model", "-o", target, "--force", code=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"{target}: cannot be written: File too large" in error
    assert contents(tmp_path) == before


def test_a_kill_leaves_the_old_output_and_the_next_write_tidies_up(graphpass, model, old):
    script = (
        "import os, signal, passes.cli\n"
        "os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)\n"
        "passes.cli.main()"
    )
    command = [sys.executable, "-c", script, "optimize", "model", "-o", "out", "--force"]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert contents(old) == {old / "precious": b"old", old / "saved_model.pb": b"old"}
    graphpass("optimize", "model", "-o", "new")
    assert sorted(os.listdir()) == ["model", "new", "out"]


@pytest.mark.parametrize(
    "command",
    [
        "optimize model -o mine",
        "optimize model -o new --reproducer mine",
        "optimize model -o new --dump mine/config.json",
        "optimize model -o new --report mine/config.json",
        "optimize model -o new --report mine/index.html",
        "run model --shape x=1x64 -o mine/graph.pb",
        "trt model -o new --plans mine",
    ],
)
def test_force_replaces_nothing_of_another_kind(refused, model, command):
    Path("mine").mkdir()
    for name in ("config.json", "plans.json", "index.html", "graph.pb"):
        Path("mine", name).write_text('{"version": "mine"}')
    assert "even --force does not replace it" in refused(*command.split(), "--force")


@pytest.mark.parametrize(
    "command",
    [
        "optimize model -o out --report out/r.html --dump dump",
        "trt model -o out --report r.json --plans plans",
        "run model --shape x=1x64 --repeats 0 -o y.npz",
    ],
)
def test_force_replaces_what_the_command_wrote_before(graphpass, model, command):
    graphpass(*command.split())
    assert "wrote" in graphpass(*command.split(), "--force").out


def test_a_dump_inside_the_output_is_refused(refused, model):
    assert "would be lost" in refused("optimize", "model", "-o", "out", "--dump", "out/dump", "--force")


def test_inspect_reports_a_damaged_or_missing_plan(graphpass):
    (plan,) = shutil.copytree(V1 / "saved_model", Path("converted")).rglob("*.plan")
    assert "invalid" not in graphpass("inspect", "converted").out
    plan.write_bytes(plan.read_bytes()[::-1])
    assert "is damaged" in graphpass("inspect", "converted").out
    plan.unlink()
    assert "is missing" in graphpass("inspect", "converted", "--json").out


def test_strings_that_end_in_nul_can_be_restored():
    strings = np.array([b"a\0\0", b"b"], object)
    stored = np.load(io.BytesIO(npz_bytes({"y": strings, "z": strings[1:]})))
    assert sorted(stored) == ["y", "y.lengths", "z"]
    assert [item.ljust(size, b"\0") for item, size in zip(stored["y"], stored["y.lengths"])] == [*strings]


def test_a_typo_in_a_calibration_table_is_located(tmp_path):
    (path := tmp_path / "table.json").write_text('{"version": 1,\n"limits": {},}')
    with pytest.raises(GraphpassError, match="line 2"):
        read_table(path)
