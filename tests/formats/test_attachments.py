import os

import pytest

import passes
from passes.formats.graphdef.attachments import DATA_ATTR, FOLDER, NAMES_ATTR
from passes.ir import GraphpassError
from tests.formats.texts import SAVED_MODEL


@pytest.fixture
def model(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "input/saved_model.pbtxt").write_text(SAVED_MODEL)
    model = passes.load(tmp_path / "input")
    model.attachments = {"a.plan": lambda: memoryview(b"\0plan"), "unnamed.plan": lambda: b"left out"}
    model.graph.node("y").set_attr(NAMES_ATTR, (b"a.plan",))
    return model


@pytest.mark.parametrize("name", ["out", "out.pb", "out.pbtxt"])
def test_those_that_nodes_name_travel_with_the_model(tmp_path, model, name):
    model.save(tmp_path / name)
    loaded = passes.load(tmp_path / name)
    assert {key: read() for key, read in loaded.attachments.items()} == {"a.plan": b"\0plan"}
    assert DATA_ATTR not in loaded.graph.node("y").attrs
    if name == "out":
        assert os.listdir(tmp_path / name / FOLDER) == ["a.plan"]
        assert b"\0plan" not in (tmp_path / name / "saved_model.pb").read_bytes()


@pytest.mark.parametrize("name", [b"../a.plan", b"/a.plan", b"a/b", b"..", b""])
def test_a_name_cannot_leave_the_folder(tmp_path, model, name):
    model.graph.node("y").set_attr(NAMES_ATTR, (name,))
    with pytest.raises(GraphpassError, match="plain file name"):
        model.save(tmp_path / "out")


def test_a_link_to_the_outside_is_not_read(tmp_path, model):
    model.save(tmp_path / "out")
    (tmp_path / "secret").write_text("secret")
    (tmp_path / "out" / FOLDER / "a.plan").unlink()
    (tmp_path / "out" / FOLDER / "a.plan").symlink_to(tmp_path / "secret")
    with pytest.raises(GraphpassError, match="outside the model's folder"):
        passes.load(tmp_path / "out").attachments["a.plan"]()
