import os
import shutil

import pytest
import tensorflow as tf

from tests.cli.conftest import graphpass  # noqa: F401
from tests.formats.models import save_v2, weight
from tests.registry import scratch_registry  # noqa: F401


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    kernel = tf.Variable(weight())
    return save_v2(tmp_path_factory.mktemp("exported") / "model", lambda x: tf.tanh(x @ kernel + 1), w=kernel)


@pytest.fixture
def model(exported, tmp_path):
    """A SavedModel of the test's own, at `model` in its working folder."""
    return shutil.copytree(exported, tmp_path / "model")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def refused(graphpass, tmp_path):  # noqa: F811
    """Runs a command that must exit with 2 and one line, and change no file. Returns the line."""

    def run(*arguments):
        before = contents(tmp_path)
        error = graphpass(*arguments, code=2).err
        assert error.startswith("error: ") and error.count(os.linesep) == 1, error
        assert contents(tmp_path) == before
        return error

    return run
