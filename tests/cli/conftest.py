from dataclasses import dataclass

import numpy as np
import pytest
import tensorflow as tf

from passes.cli import main
from tests.graphs import Traced
from tests.registry import scratch_registry  # noqa: F401


@dataclass
class Ended:
    code: int
    out: str
    err: str


@pytest.fixture
def graphpass(capsys, tmp_path, monkeypatch, scratch_registry):  # noqa: F811
    """Runs a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        ended = Ended(main([str(each) for each in arguments]), *capsys.readouterr())
        assert ended.code == code, ended.out + ended.err
        assert "Traceback" not in ended.err
        return ended

    return run


class Network(tf.Module):
    def __init__(self):
        random = np.random.default_rng(0)
        self.kernels = [tf.Variable(random.normal(size=(3, 3, 3, 3)).astype("f4") / 4) for _ in range(4)]
        self.scale = tf.Variable(np.float32([0.5, 1, 2]))

    @tf.function(input_signature=[tf.TensorSpec([None, 8, 8, 3], name="image")])
    def __call__(self, image):
        for kernel in self.kernels:
            image = tf.nn.relu(tf.nn.conv2d(image, kernel, 1, "SAME") * self.scale + 0.25)
        return {"logits": tf.reduce_mean(image, [1, 2])}


@pytest.fixture(scope="session")
def saved_model(tmp_path_factory):
    path, network = tmp_path_factory.mktemp("cli") / "mon modèle", Network()
    tf.saved_model.save(network, str(path), signatures=network.__call__)
    return path


@pytest.fixture
def graph_file(tmp_path_factory):
    """Writes the graph of a function of `x`, a float32[?,3], outside the working folder."""

    def write(function=lambda x: tf.tanh(tf.identity(x) * 2), edit=lambda graph_def: None):
        graph_def = Traced(function, shapes={"x": [None, 3]}, x=np.zeros((1, 3), np.float32)).graph_def
        edit(graph_def)
        path = tmp_path_factory.mktemp("graph") / "graph.pb"
        path.write_bytes(graph_def.SerializeToString())
        return path

    return write
