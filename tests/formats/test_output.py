import errno
import os

import pytest

import passes
from passes.formats import check_output, write_file
from passes.formats.files import output, wire
from passes.ir import GraphpassError
from tests.formats.texts import RELU, SAVED_MODEL


@pytest.fixture
def source(tmp_path):
    (folder := tmp_path / "models/input").mkdir(parents=True)
    (folder / "saved_model.pbtxt").write_text(SAVED_MODEL)
    return folder


@pytest.fixture
def old(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/saved_model.pb").write_text("old")
    return tmp_path / "out"


@pytest.mark.parametrize("can_exchange", [True, False])
def test_an_output_is_replaced_only_by_force(source, old, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(output, "_exchange", lambda *_: False)
    with pytest.raises(GraphpassError, match=r"already exists\. Use --force"):
        passes.load(source).save(old)
    passes.load(source).save(old, force=True)
    assert sorted(os.listdir(old)) == ["saved_model.pb", "variables"]
    assert sorted(os.listdir(old.parent)) == ["models", "out"]


@pytest.mark.parametrize(
    "target",
    ["models/input", "models", "models/input/out", "models/input/saved_model.pbtxt", "link", "link/a.pb"],
)
def test_the_input_is_never_touched(tmp_path, source, target):
    (tmp_path / "link").symlink_to(source)
    with pytest.raises(GraphpassError, match="the input"):
        passes.load(source).save(tmp_path / target, force=True)
    assert os.listdir(source) == ["saved_model.pbtxt"]


def test_paths_that_cannot_be_outputs(tmp_path, old, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.chdir(old)
    for path, cause in [
        ("", "not a path"),
        (".", "working folder"),
        ("saved_model.pb/new", "not a folder"),
        ("../pipe", "neither"),
    ]:
        with pytest.raises(GraphpassError, match=cause):
            check_output(path, force=True)


def test_a_graph_does_not_replace_a_folder(old):
    with pytest.raises(GraphpassError, match="is a folder"):
        passes.load(RELU.encode()).save(old, force=True)


def test_a_full_disk_leaves_the_old_output_and_nothing_else(source, old, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fail)
    for write in (
        lambda: passes.load(source).save(old, force=True),
        lambda: write_file(old / "saved_model.pb", "new"),
    ):
        with pytest.raises(GraphpassError, match="cannot be written: No space left"):
            write()
    assert (os.listdir(old), (old / "saved_model.pb").read_text()) == (["saved_model.pb"], "old")
    assert sorted(os.listdir(old.parent)) == ["models", "out"]


def test_a_graph_over_the_limit_of_protobuf_is_refused(tmp_path, monkeypatch):
    model = passes.load(RELU.encode())
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 10)
    with pytest.raises(GraphpassError, match="over protobuf's limit"):
        model.save(tmp_path / "out.pb")


def test_a_writer_at_work_keeps_its_files_while_another_writes_beside_it(tmp_path):
    with output.staged(tmp_path / "first") as path:
        path.write_text("first")
        write_file(tmp_path / "second", "second")
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {
        "first": "first",
        "second": "second",
    }


@pytest.mark.parametrize("mine", ["notes.txt", "1/saved_model.pb", "saved_model.pb other/notes.txt"])
def test_force_replaces_no_folder_but_a_model(source, tmp_path, mine):
    files = [tmp_path / "out" / name for name in mine.split()]
    for file in files:
        write_file(file, "mine")
    with pytest.raises(GraphpassError, match="does not look like a model"):
        passes.load(source).save(tmp_path / "out", force=True)
    assert all(file.read_text() == "mine" for file in files)


def test_force_replaces_our_own_output_whatever_it_holds_or_is_named(source, tmp_path):
    write_file(source / "tokenizer/vocabulary.txt", "a")
    for model, name in ((passes.load(source), "out"), (passes.load(RELU.encode()), "graph")):
        model.save(tmp_path / name)
        model.save(tmp_path / name, force=True)
        write_file(tmp_path / "notes.txt", "mine")
        with pytest.raises(GraphpassError, match="does not look like a model"):
            model.save(tmp_path / "notes.txt", force=True)


@pytest.mark.parametrize("name", ["out", "out.pb", "out.pbtxt", "no_hard_links.pb"])
def test_of_two_writers_without_force_the_slower_fails(source, tmp_path, monkeypatch, name):
    def refuse(*_):
        raise PermissionError

    def overtake(_):
        monkeypatch.setattr(output, "_flush", lambda _: None)
        passes.load(source).save(tmp_path / name)
        winners.append((tmp_path / name).stat().st_ino)

    winners = []
    monkeypatch.setattr(output, "_flush", overtake)
    if name == "no_hard_links.pb":
        monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(GraphpassError, match="already exists"):
        passes.load(source).save(tmp_path / name)
    assert winners == [(tmp_path / name).stat().st_ino]
    assert sorted(os.listdir(tmp_path)) == ["models", name]
