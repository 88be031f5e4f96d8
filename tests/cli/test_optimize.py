import json
import os
import re
import shlex
from pathlib import Path

import pytest

import passes

WRONG_RULE = """
import passes

@passes.register_pass("drop-relu")
@passes.rule(passes.Op("Relu", "x"))
def drop_relu(build, x):
    return x if build.node.name.endswith("Relu_2") else None

passes.register_pipeline("spoiled", str(passes.Pipeline("default").insert_after("cse", drop_relu)))
"""


def test_a_graph_comes_out_as_a_graph_with_a_report(graphpass, graph_file):
    out = graphpass("optimize", graph_file(), "-o", "out.pbtxt", "--report", "r.json", "--dump", "steps").out
    assert "inputs (inferred): x\noutputs (inferred): out0" in out and "6 nodes -> 4" in out
    assert Path("out.pbtxt").read_text().startswith("node {")
    assert json.loads(Path("r.json").read_text())["nodes_after"] == 4
    assert sorted(os.listdir("steps"))[:2] == ["000-input.pbtxt", "001-remove-identities.pbtxt"]


def test_inputs_and_outputs_may_have_spaces_after_commas(graphpass, graph_file):
    out = graphpass("optimize", graph_file(), "-o", "out.pb", "--inputs", "x", "--outputs", "mul, Tanh:0").out
    assert "inferred" not in out
    assert {"mul", "Tanh"} <= {node.name for node in passes.load("out.pb").graph}


def test_an_output_is_replaced_only_by_force_and_the_input_never(graphpass, graph_file):
    source = graph_file()
    Path("out.pb").write_text("precious")
    assert "--force" in graphpass("optimize", source, "-o", "out.pb", code=2).err
    assert Path("out.pb").read_text() == "precious"
    graphpass("optimize", source, "-o", "out.pb", "--force")
    assert passes.load("out.pb").node_count == 4
    for options in (["-o", source], ["-o", source.parent], ["-o", "new.pb", "--dump", source.parent]):
        assert "input" in graphpass("optimize", source, *options, "--force", code=2).err


@pytest.mark.parametrize("output", ["out", "out.pb"])
def test_a_saved_model_is_verified_with_fixed_shapes(graphpass, saved_model, output):
    assert (
        "verified"
        in graphpass("optimize", saved_model, "-o", output, "--shape", "image=2,8,8,3", "--verify").out
    )
    summary = json.loads(graphpass("inspect", output, "--json").out)
    signature = summary["signatures"]["serving_default"]
    assert (signature["inputs"]["image"]["shape"], signature["outputs"]["logits"]["shape"]) == (
        [2, 8, 8, 3],
        [2, 3],
    )
    assert summary["format"] == ("GraphDef" if output.endswith(".pb") else "SavedModel")
    assert "verified" in graphpass("verify", saved_model, output).out


@pytest.mark.parametrize("output", ["out", "out.pb"])
def test_verify_names_a_wrong_rule_in_the_default_pipeline(graphpass, saved_model, scratch_registry, output):
    Path("wrong.py").write_text(WRONG_RULE)
    options = ["--plugin", "wrong.py", "--pipeline", "spoiled", "--verify", "--reproducer", "small"]
    out = graphpass("optimize", saved_model, "-o", output, *options, code=1).out
    assert "pass at fault: drop-relu\nrule at fault: drop_relu" in out
    assert int(re.search(r"a graph of (\d+) nodes", out)[1]) < 20
    assert not Path(output).exists()
    again = graphpass(*shlex.split(Path("small/command.txt").read_text())[1:], code=1).out
    assert "rule at fault: drop_relu" in again


@pytest.mark.parametrize("is_saved_model", [False, True])
def test_a_pass_that_raises_is_named_and_reproduced(
    graphpass, graph_file, saved_model, scratch_registry, is_saved_model
):
    Path("bad.py").write_text("import passes\npasses.register_pass('bad')(lambda model: [][0])")
    options = ["--plugin", "bad.py", "--pipeline", "default,bad,cse", "--reproducer", "small"]
    error = graphpass(
        "optimize", saved_model if is_saved_model else graph_file(), "-o", "out", *options, code=2
    ).err
    assert re.match(r"error: pass bad: IndexError.*bad.py, line 2\)\nTo reproduce: ", error)
    assert not Path("out").exists()
    command = shlex.split(Path("small/command.txt").read_text())
    assert "bad,cse" in command and "pass bad: IndexError" in graphpass(*command[1:], code=2).err
