import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from passes.formats.graphdef.attachments import FOLDER, NAMES_ATTR
from passes.formats.graphdef.parsing import parse
from tests.formats.models import save_v1, v1_graph

COMMANDS = ["optimize", "optimize --pipeline default,fold-with-tensorflow,fast-math", "trt"]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_op_of_the_model_is_run_and_none_is_dropped(graphpass, tmp_path, command):
    Path("private").write_text("3.25e7")

    def touch():
        (tmp_path / "called").touch()
        return np.float32(1)

    with v1_graph() as (session, x):
        write = tf.io.write_file(str(tmp_path / "written"), "x")
        say = tf.print("printed", output_stream=f"file://{tmp_path}/printed")
        numbers = [
            tf.numpy_function(touch, [], tf.float32, stateful=False),
            tf.py_function(touch, [], tf.float32),
            tf.strings.to_number(tf.io.read_file(str(tmp_path / "private"))),
            tf.cast(tf.size(tf.io.matching_files(str(tmp_path / "*"))), tf.float32),
        ]
        with tf.control_dependencies([write, say]):
            y = tf.tanh(tf.exp(tf.sigmoid(x))) + tf.add_n(numbers)
        save_v1("model", session, x, y, main_op=tf.group(write))
    graphpass(*command.split(), "model", "-o", "out")
    assert sorted(os.listdir()) == ["model", "out", "private"]
    ops = {node.op for node in parse(Path("out/saved_model.pb").read_bytes()).meta_graphs[0].graph_def.node}
    assert {"WriteFile", "PrintV2", "PyFuncStateless", "EagerPyFunc", "ReadFile", "MatchingFiles"} <= ops


class Touching:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled(refused, model):
    Path("model.pkl").write_bytes(pickle.dumps(Touching()))
    np.save("x.npy", np.array([Touching()]))
    np.savez("x.npz", x=np.array([Touching()]))
    assert "nothing is unpickled" in refused("inspect", "model.pkl")
    for feed in ("x=x.npy", "x.npz", "x=model.pkl"):
        assert "no NumPy file" in refused("run", "model", "--feed", feed)


def edit_saved_model(folder, edit):
    saved = parse((folder / "saved_model.pb").read_bytes())
    edit(saved.meta_graphs[0])
    (folder / "saved_model.pb").write_bytes(saved.SerializeToString())


@pytest.mark.parametrize("name", ["../../private", "{folder}/private", "..\\..\\private"])
@pytest.mark.parametrize("kind", ["asset", "plan"])
def test_a_name_cannot_reach_outside_the_folder(refused, model, tmp_path, kind, name):
    def add_name(meta):
        text = name.format(folder=tmp_path)
        if kind == "asset":
            meta.asset_file_def.add(filename=text, tensor_info={"name": "saver_filename:0"})
        else:
            meta.graph_def.node[0].attr[NAMES_ATTR].list.s.append(text.encode())

    Path("private").write_text("private")
    edit_saved_model(model, add_name)
    for command in ("optimize -o out", "trt -o out", "run --shape x=1x64"):
        assert "the model's folder" in refused(*command.split(), "model")


def test_what_a_link_leads_to_outside_the_folder_is_not_copied(graphpass, refused, model, tmp_path):
    Path("private").write_text("private")
    (model / "assets/words").symlink_to(tmp_path / "private")
    graphpass("trt", "model", "-o", "out")
    assert Path("out/assets/words").is_symlink()

    (plan,) = Path("out", FOLDER).iterdir()
    plan.unlink()
    plan.symlink_to(tmp_path / "private")
    assert "link to outside the model's folder" in refused("optimize", "out", "-o", "out.pb")
