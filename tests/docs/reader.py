"""Following a page of the docs as its reader would, block by block.

A Python block that starts with `# NAME.py` is saved under that name, and any other is run. Each line of a
shell block is a command, which must succeed unless its comment is `# fails`. The lines of a text block must
be in what the block before it printed, with `...` for anything.
"""

import contextlib
import importlib
import io
import itertools
import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

from passes.cli import main
from tests.registry import forgetting

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def follow(page):
    """Works in the current folder. Python blocks share their names, and their passes up to a shell block."""
    names, printed = {"__name__": "__main__"}, ""
    blocks = BLOCK.findall((ROOT / page).read_text())
    assert blocks
    for is_shell, stretch in itertools.groupby(blocks, lambda block: block[0] == "sh"):
        with forgetting(Path.cwd()):
            for language, text in stretch:
                if language == "text":
                    for line in text.splitlines():
                        assert re.search(".*".join(map(re.escape, line.split("..."))), printed), printed
                    continue
                with contextlib.redirect_stdout(io.StringIO()) as output:
                    if is_shell:
                        _run_commands(text)
                    else:
                        assert language == "python"
                        _run_python(text, names)
                printed = output.getvalue()


def run_tests_in(path):
    """As pytest would, without the cost of importing TensorFlow again."""
    tests = [each for name, each in runpy.run_path(str(path)).items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()


def _run_python(text, names):
    if saved := re.match(r"# (\w+\.py)\n", text):
        Path(saved[1]).write_text(text)
        importlib.invalidate_caches()
        return
    # AutoGraph reads a function's source from its file.
    path = Path(f"block_{len(os.listdir())}.py").absolute()
    path.write_text(text)
    exec(compile(text, str(path), "exec"), names)


def _run_commands(text):
    for line in text.splitlines():
        program, *arguments = shlex.split(line, comments=True)
        with forgetting(Path.cwd()):
            code = PROGRAMS[program](arguments)
        assert bool(code) == line.endswith("# fails"), f"{line}\n{sys.stdout.getvalue()}"


def _pytest(arguments):
    try:
        run_tests_in(*arguments)
    except AssertionError as error:
        print(error)
        return 1
    return 0


def _pip(arguments):
    """Resolves the request against what is installed, and changes nothing."""
    offline = ["--dry-run", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    said = _output([sys.executable, "-m", "pip", *arguments, *offline], cwd=ROOT)
    return "does not provide the extra" in said or "Would install graphpass" not in said


def _make(arguments):
    """In this environment, and with a few tests in place of all, which would include this one."""
    for name in ("Makefile", "pyproject.toml", "examples", "tests"):
        if not Path(name).exists():
            Path(name).symlink_to(ROOT / name)
    settings = [f"VENV={sys.prefix}", "WORKERS=0", "TESTS=tests/test_layers.py::test_a_wrong_import_is_seen"]
    _output(["make", *arguments, *settings, f"--assume-old={sys.prefix}/.installed"])
    return 0


def _output(command, **options):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    print(done.stdout)
    assert done.returncode == 0, done.stdout
    return done.stdout


PROGRAMS = {"graphpass": main, "make": _make, "pip": _pip, "pytest": _pytest}
