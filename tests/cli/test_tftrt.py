from pathlib import Path

import pytest

import passes
from passes.ops.tftrt import uses_tftrt
from tests.trt.tftrt import old_models


def test_emitted_nodes_are_verified_by_their_subgraphs(graphpass, saved_model):
    assert (
        "subgraphs are compared"
        in graphpass("trt", saved_model, "-o", "old", "--emit", "tftrt", "--verify").out
    )
    assert uses_tftrt(passes.load("old"))


def test_an_old_saved_model_is_restored_and_frozen(graphpass, tmp_path):
    old_models.save(tmp_path)
    flags = ["--pipeline", "restore-tftrt", "--signature", "serving_default", "--verify"]
    graphpass("optimize", "old", "-o", "new.pb", *flags)
    assert not uses_tftrt(passes.load("new.pb"))


def test_plans_are_written_beside_the_model(graphpass, saved_model):
    graphpass("trt", saved_model, "-o", "fast", "--shape", "image=1x8x8x3", "--plans", "plans")
    assert sorted(path.name for path in Path("plans").iterdir()) == ["0.plan", "plans.json"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--plans", "fast/plans"], "a folder of their own"),
        (["--plans", "plans", "--emit", "tftrt"], "build none"),
        (["--plans", "plans", "--min-segment-size", "999"], "has no plans"),
    ],
)
def test_plans_that_cannot_be_written_stop_everything(graphpass, saved_model, flags, message):
    assert message in graphpass("trt", saved_model, "-o", "fast", *flags, code=2).err
    assert not any(Path().iterdir())
