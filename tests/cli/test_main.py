import io
import os
import queue
import re
import subprocess
import sys

import pytest

import passes
from passes.cli import terminal

MARKUP = "[red]x"
LONG_NAME = "/".join(["a_rather_long_scope"] * 12)


def modules_imported_by(*arguments):
    script = "import sys, passes.cli; assert not passes.cli.main(sys.argv[1:]); print('\\n', *sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    )
    return set(done.stdout.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    assert not {"numpy", "google.protobuf", "rich"} & modules_imported_by("--help")


def test_optimize_never_imports_tensorflow(saved_model, tmp_path):
    assert "tensorflow" not in modules_imported_by("optimize", saved_model, "-o", tmp_path / "out")


def test_the_module_is_the_same_command():
    done = subprocess.run([sys.executable, "-m", "passes", "--version"], capture_output=True, text=True)
    assert re.fullmatch(r"graphpass \d+\.\d+\S*\n", done.stdout)


@pytest.mark.parametrize("arguments", [[], ["optimise"], ["optimize"], ["trt", "m", "--precision", "fp8"]])
def test_bad_usage_exits_with_2(graphpass, arguments):
    assert "Usage" in graphpass(*arguments, code=2).err


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--outputs", "Tnah"], "Did you mean 'Tanh'"),
        (["--pipeline", "cse,,"], "column 5"),
        (["--pipeline", "fold-constant"], "Did you mean 'fold-constants'"),
        (["--shape", "x=1x4"], "has the shape [?,3], not [1,4]"),
        (["--shape", "y=1x3"], "no input 'y'"),
        (["--plugin", "absent.py"], "no such file"),
        (["--report", "report.txt"], "must end in .json"),
        (["--signature", "other"], "no signature 'other'"),
        (["--feed", "x=absent.npy"], "absent.npy"),
    ],
)
def test_bad_input_gives_one_message_and_writes_nothing(graphpass, graph_file, options, complaint):
    error = graphpass("optimize", graph_file(), "-o", "out.pb", *options, code=2).err
    assert complaint in error and error.count("\n") == 1
    assert not os.listdir()


@pytest.mark.parametrize("name", [MARKUP, LONG_NAME, "<script>alert(1)</script>"])
def test_names_are_printed_as_they_are(graphpass, graph_file, name):
    def rename_output(graph_def):
        graph_def.node[-1].name = name

    def dangle(graph_def):
        rename_output(graph_def)
        graph_def.node[-1].input.append("^absent")

    assert name in graphpass("inspect", graph_file(edit=rename_output)).out
    assert name in graphpass("optimize", graph_file(edit=rename_output), "-o", "out.pb").out
    assert name in graphpass("inspect", graph_file(edit=dangle), code=2).err


def test_control_codes_never_reach_the_terminal(capsys):
    terminal.say("a\x1b[2Jb")
    terminal.table(["name"], [["\x1b]0;title\x07"]])
    out = capsys.readouterr().out
    assert "\x1b" not in out and r"a\x1b[2Jb" in out


def test_progress_on_a_terminal_shows_markup_as_text(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Terminal())
    with terminal.progress() as progress:
        progress(MARKUP)
    assert MARKUP in screen.getvalue()


def test_a_missing_extra_is_one_line(graphpass, graph_file, monkeypatch):
    from bindings import tensorflow

    path = graph_file()
    monkeypatch.setattr(tensorflow, "library", lambda: tensorflow.require("absent_library", "Running", "tf"))
    assert graphpass("verify", path, path, code=2).err.endswith("pip install 'graphpass[tf]'\n")


def test_list_shows_options_pipelines_and_plugins(graphpass, scratch_registry):
    passes.register_pass("mine")(lambda model, *, depth=3: None)
    out = graphpass("list").out
    assert "mine\n      depth: an integer; default 3" in out and "Pipelines:\n  default" in out
    assert "Example:" in graphpass("list", "cse").out


def test_progress_in_a_log_tells_of_a_step_that_is_still_running(monkeypatch):
    lines = queue.Queue()
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(terminal, "complain", lines.put)
    with terminal.progress() as progress:
        progress("building")
        assert re.fullmatch(r"\[\d+ s\] building", lines.get(timeout=60))
