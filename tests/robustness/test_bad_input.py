import io
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest

from passes.formats.files import wire
from passes.formats.graphdef.parsing import parse
from tests.formats.models import WIDTH
from tests.formats.texts import FLOAT, PLACEHOLDER, RELU, constant, unary

SHARD, INDEX = "variables/variables.data-00000-of-00001", "variables/variables.index"
WRITERS = ["optimize", "trt"]


def zipped(name):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, "{}")
    return buffer.getvalue()


def function(name, callee):
    return f'function {{ signature {{ name: "{name}" }} node_def {{ name: "call" op: "{callee}" }} }}'


NESTED = 'node { name: "x" op: "X" ' + 'attr { key: "f" value { func { ' * 500 + "} } } " * 500 + "}"
BAD_FILES = {
    "is empty": b"",
    "truncated or damaged": parse(RELU.encode()).SerializeToString()[:-3],
    "truncated or malformed text GraphDef": RELU[:-5],
    "an ONNX model.*Use the SavedModel": b"\x08\x08" + wire.field(7, wire.field(2, b"main")),
    "TFLite.*Use the SavedModel": b"\x1c\0\0\0TFL3" + bytes(30),
    r"\.h5.*model\.export": b"\x89HDF\r\n\x1a\n" + bytes(30),
    r"\.keras.*model\.export": zipped("metadata.json"),
    "zip archive. Unpack": zipped("model/saved_model.pb"),
    "git lfs pull": "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "nothing is unpickled": pickle.dumps({}),
    "web page": "<!DOCTYPE html><html>",
    "not a TensorFlow model": "hello",
    "nested too deeply": NESTED,
    "input of node 'y' is missing.*'gone'": PLACEHOLDER + unary("y", "gone"),
    "input of node 'y' is missing.*'x:1'": PLACEHOLDER + unary("y", "x:1"),
    "two nodes are named 'x'": PLACEHOLDER * 2,
    "node '[ab]' is part of a cycle": unary("a", "b") + unary("b", "a"),
    "'f' is recursive: it calls itself$": f"{RELU} library {{ {function('f', 'f')} }}",
    "recursive: it calls itself through": f"{RELU} library {{ {function('f', 'g')} {function('g', 'f')} }}",
    "'call' is an _Retval": f"{RELU} library {{ {function('f', '_Retval')} }}",
    "'c'.*claims a constant of 4,000,000,000,000 bytes": constant(10**12),
    "impossible shape": constant(-1),
    "'y'.*has 1 inputs, not 2": PLACEHOLDER + unary("y", "x", "Mul"),
    "N=0.*at least 1": f'node {{ name: "y" op: "AddN" {FLOAT} attr {{ key: "N" value {{ i: 0 }} }} }}',
    "'y'.*lacks the attribute 'T'": RELU.replace(FLOAT, ""),
    "attribute 'T' that is not of type type": RELU.replace(FLOAT, 'attr { key: "T" value { i: 1 } }'),
    "'_output_shapes' that is not": RELU.replace(
        FLOAT, FLOAT + 'attr { key: "_output_shapes" value { i: 1 } }'
    ),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(refused, cause):
    content = BAD_FILES[cause]
    Path("bad.pb").write_bytes(content.encode() if isinstance(content, str) else content)
    assert re.search(f"bad.pb: .*{cause}", refused("optimize", "bad.pb", "-o", "out.pb"))


@pytest.mark.parametrize("command", ["trt -o out", "run -o out.npz", "inspect", "verify model"])
def test_every_command_refuses_a_truncated_saved_model(refused, model, command):
    (model / "saved_model.pb").write_bytes((model / "saved_model.pb").read_bytes()[:2000])
    assert "saved_model.pb: is truncated" in refused(*command.split(), "model")


@pytest.mark.parametrize(
    ("file", "edit", "cause"),
    [
        (SHARD, None, "missing"),
        (INDEX, None, "missing"),
        (SHARD, lambda data: data[:100], "truncated"),
        (INDEX, lambda data: data[:-1], "truncated"),
        (INDEX, lambda data: b"\xff" + data[1:], "checksum"),
        (SHARD, lambda data: b"\xff" * 4 + data[4:], "checksum"),
        (SHARD, lambda data: BAD_FILES["git lfs pull"].encode(), "git lfs pull"),
        (INDEX, lambda data: BAD_FILES["git lfs pull"].encode(), "git lfs pull"),
    ],
)
def test_a_damaged_checkpoint_is_refused_whatever_the_pipeline(refused, model, file, edit, cause):
    if edit is None:
        (model / file).unlink()
    else:
        (model / file).write_bytes(edit((model / file).read_bytes()))
    for options in (["optimize"], ["optimize", "--pipeline", ""], ["optimize", "--pipeline", "cse"], ["trt"]):
        assert re.search(f"{file}: .*{cause}", refused(*options, "model", "-o", "out"))


def test_a_saved_model_without_its_variables_is_refused(refused, model):
    (model / "variables").rename("elsewhere")
    assert "the checkpoint is missing" in refused("optimize", "model", "-o", "out")


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--outputs logit", "no node 'logit'. Did you mean 'logits'"),
        ("--outputs logits:2", "that node has 1 outputs"),
        ("--outputs ^", "no node ''"),
        ("--inputs xx", "no node 'xx'. Did you mean 'x'"),
        ("--shape x=1xx3", "a size is missing"),
        ("--shape x=8:4:1", "not in rising order"),
        ("--pipeline repeat(cse", r"column 11: expected '\)'"),
        ("--pipeline fold-constants{max-bytes=many}", "takes an integer"),
        ("--tags serve", "has no tags"),
    ],
)
def test_a_bad_option_is_explained(refused, command, options, cause):
    Path("graph.pb").write_text(PLACEHOLDER + unary("logits", "x"))
    assert re.search(cause, refused(command, "graph.pb", "-o", "out.pb", *options.split()))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((1, WIDTH), "S1"), "must be float32, not |S1"),
        (np.zeros((1, WIDTH), np.complex64), "must be float32, not complex64"),
        (np.zeros((1, 3), np.float32), "has the shape [?,64], not [1,3]"),
    ],
)
def test_a_mistyped_feed_is_explained(refused, model, array, cause):
    np.save("x.npy", array)
    assert cause in refused("run", "model", "--feed", "x=x.npy", "-o", "out.npz")


def test_a_missing_or_damaged_feed_is_explained(refused, model):
    np.save("x.npy", np.zeros((1, WIDTH), np.float32))
    np.savez_compressed("x.npz", x=np.arange(WIDTH, dtype=np.float32)[None])
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    Path("torn.npy").write_bytes(Path("x.npy").read_bytes().replace(b"}", b" "))
    Path("torn.npz").write_bytes((data := Path("x.npz").read_bytes())[:60] + bytes(9) + data[69:])
    assert "no value for the input 'x'" in refused("run", "model")
    assert "no input 'xx'; it has x" in refused("run", "model", "--feed", "xx=x.npy")
    assert "No such file" in refused("run", "model", "--feed", "x=absent.npy")
    for name in ("cut.npy", "torn.npy", "torn.npz", "model/saved_model.pb"):
        assert "no NumPy file" in refused("run", "model", "--feed", f"x={name}")


def test_a_model_without_signatures_is_optimized_but_not_run(graphpass, refused, model):
    saved = parse((model / "saved_model.pb").read_bytes())
    del saved.meta_graphs[0].signature_def["serving_default"]
    (model / "saved_model.pb").write_bytes(saved.SerializeToString())
    for command in ("run", "verify model", "bench", "optimize --verify -o out", "optimize -o out.pb"):
        assert "has no signature" in refused(*command.split(), "model")
    for command in WRITERS:
        assert "has no signatures" in graphpass(command, "model", "-o", command).out
    assert "0 variables" in graphpass("inspect", "optimize").out
