import codecs
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import passes
from tests.formats.models import WIDTH, X, run_v2
from tests.formats.texts import PLACEHOLDER, RELU, unary

WINDOWS = RELU.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "content",
    [
        WINDOWS.encode(),
        codecs.BOM_UTF8 + WINDOWS.encode(),
        codecs.BOM_UTF16_LE + WINDOWS.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + RELU.encode("utf-16-be"),
        RELU.encode("utf-16-le"),
        f"# caf\xe9\n{RELU}".encode("latin-1"),
    ],
    ids=["CRLF", "BOM", "PowerShell", "big-endian", "unmarked", "Latin-1 comment"],
)
def test_text_in_any_encoding_gives_the_same_graph(graphpass, content):
    Path("plain.pbtxt").write_text(RELU)
    Path("other.pbtxt").write_bytes(content)
    for name in ("plain", "other"):
        graphpass("optimize", f"{name}.pbtxt", "-o", f"{name}.pb")
    assert Path("other.pb").read_bytes() == Path("plain.pb").read_bytes()


def test_bytes_that_are_not_utf8_are_kept_in_a_string_and_refused_in_a_name():
    value = 'attr { key: "value" value { tensor { dtype: DT_STRING string_val: "caf\xe9e" } } }'
    text = f'node {{ name: "c" op: "Const" attr {{ key: "dtype" value {{ type: DT_STRING }} }} {value} }}'
    assert passes.load(text.encode("latin-1")).graph.value("c").constant.item() == b"caf\xe9e"
    with pytest.raises(passes.GraphpassError, match=r"malformed text GraphDef: 2:.*utf-8"):
        passes.load((PLACEHOLDER + unary("\xe9", "x")).encode("latin-1"))


def link_each_file(model):
    """As download caches and build tools lay a model out."""
    Path("blobs").mkdir()
    for number, file in enumerate(path for path in model.rglob("*") if path.is_file()):
        (link := "snapshot" / file.relative_to(model)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(Path(shutil.copy(file, f"blobs/{number}")).absolute())
    return "snapshot"


def linked(name, target):
    Path(name).symlink_to(target)
    return name


NAMINGS = {
    "accents": lambda model: shutil.copytree(model, "mes mod\xe8les/\N{SNOWMAN} [1]"),
    "trailing slash": lambda model: "./model/",
    "its file": lambda model: "model/saved_model.pb",
    "one version": lambda model: shutil.copytree(model, Path("served/0001")).parent,
    "link to the folder": lambda model: linked("link", model),
    "link to the file": lambda model: linked("link.pb", model / "saved_model.pb"),
    "links to each file": link_each_file,
}


@pytest.mark.parametrize("naming", NAMINGS)
def test_ways_to_name_a_saved_model(graphpass, model, naming):
    graphpass("optimize", NAMINGS[naming](model), "-o", "r\xe9sultats/mod\xe8le 2")
    np.testing.assert_array_equal(run_v2("r\xe9sultats/mod\xe8le 2"), run_v2(model))


def test_of_several_versions_one_must_be_named(refused, model):
    for version in "12":
        shutil.copytree(model, f"served/{version}")
    assert "several versions (1, 2). Name one" in refused("optimize", "served", "-o", "out")


def test_a_renamed_saved_model_file_takes_no_neighbours_along(graphpass, model):
    (model / "saved_model.pb").rename(model / "download.pb")
    (model / "holiday.jpg").touch()
    graphpass("optimize", "model/download.pb", "-o", "model/out")
    assert sorted(os.listdir("model/out")) == ["assets", "saved_model.pb", "variables"]


def test_an_output_may_be_a_link(graphpass, model):
    Path("elsewhere").mkdir()
    graphpass("optimize", "model", "-o", linked("out", "elsewhere"))
    assert Path("out").is_symlink() and Path("elsewhere/saved_model.pb").is_file()


@pytest.mark.parametrize("shape", [f"2x{WIDTH}", f"2,{WIDTH}", f"2, {WIDTH}"])
def test_precision_and_shapes_as_people_type_them(graphpass, model, shape):
    graphpass(
        "trt", "model", "--dry-run", "--precision", "FP16", "--shape", f"x={shape}", "--report", "r.json"
    )
    (engine,) = json.loads(Path("r.json").read_text())["engines"]
    assert (engine["precision"], engine["shapes"]) == ("fp16", [f"static 2x{WIDTH}"])


def test_spaces_after_commas(graphpass):
    Path("graph.pb").write_text(PLACEHOLDER + unary("a", "x") + unary("b", "x", "Neg") + unary("c", "b"))
    graphpass("optimize", "graph.pb", "-o", "out.pb", "--outputs", "a, b", "--pipeline", "cse, prune")
    assert [node.name for node in passes.load("out.pb").graph] == ["x", "a", "b"]


def test_a_feed_of_numpy_s_default_type_or_another_byte_order(graphpass, model):
    for number, dtype in enumerate(["float64", ">f4"]):
        np.save("mon entr\xe9e.npy", X.astype(dtype))
        graphpass("run", "model", "--feed", "x=mon entr\xe9e.npy", "--repeats", "0", "-o", f"{number}.npz")
        np.testing.assert_allclose(np.load(f"{number}.npz")["output_0"], run_v2(model)[0], atol=1e-6)
