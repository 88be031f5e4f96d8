import shlex

import numpy as np
import pytest

import passes
from passes import Pipeline, register_pass
from passes.ir import DType, Tensor
from passes.manager import PassError
from passes.manager.hooks import CheckStructure, Dump, Reproducer
from tests.manager.models import chain


def test_the_check_names_the_pass_that_breaks_the_graph(scratch_registry):
    register_pass("retype")(lambda model: model.graph.node("n0").set_attr("T", DType.INT32))
    with pytest.raises(PassError, match=r"pass retype: .*'n0'.*should be \(int32\), not \(float32\)"):
        Pipeline("cse,retype").run(chain("Abs"), hooks=[CheckStructure()])


def test_the_check_blames_no_pass_for_a_fault_of_the_input():
    model = chain("Abs", "Identity")
    model.graph.node("n0").remove_attr("T")
    assert Pipeline("remove-identities").run(model, hooks=[CheckStructure()]).passes[0].changed


def test_dumps_follow_the_passes_that_change_something(tmp_path):
    model = chain("Identity")
    weights = Tensor.of(np.arange(10_000, dtype=np.float32))
    model.graph.add("Const", attrs={"value": weights, "dtype": weights.dtype}, name="weights")
    Pipeline("cse,remove-identities,prune").run(model, hooks=[Dump(tmp_path)])
    files = sorted(tmp_path.iterdir())
    assert [file.name for file in files] == [
        "000-input.pbtxt",
        "001-remove-identities.pbtxt",
        "002-prune.pbtxt",
    ]
    assert [passes.load(file).node_count for file in files] == [4, 3, 2]
    assert files[0].stat().st_size < 2_000


def test_a_reproducer_holds_the_graph_before_the_failure(scratch_registry, tmp_path):
    @register_pass("vandalize")
    def vandalize(model):
        model.graph.rename(model.graph.node("n0"), "half-done")
        raise ValueError

    with pytest.raises(PassError) as caught:
        Pipeline("remove-identities,vandalize,cse").run(
            chain("Abs", "Identity", "Neg"), hooks=[Reproducer(tmp_path)]
        )
    command = shlex.split((tmp_path / "command.txt").read_text())
    assert shlex.join(command) in caught.value.__notes__[0]
    assert command[command.index("--pipeline") + 1] == "vandalize,cse"
    assert [node.name for node in passes.load(command[2]).graph] == ["x", "n0", "y"]
