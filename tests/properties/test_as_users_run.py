"""The properties of `python -m benchmarks.generated_graphs`, on a few seeds."""

import pytest

from benchmarks.generated_graphs import verdicts
from passes import Op, register_pass, rule
from passes.testing.properties import PROPERTIES, check_in_session


def test_results_are_kept_with_grappler_and_onednn_on():
    records = list(verdicts("stock", range(60)))
    assert [record for record in records if record["mismatch"]] == []
    assert sum(bool(record["compared"]) for record in records) >= 45


@pytest.mark.parametrize(
    ("name", "count"), [("plain-saved", 8), ("interpreter-fp32", 4), ("interpreter-fp16", 4)]
)
def test_results_are_kept(name, count):
    if name.startswith("interpreter"):
        pytest.importorskip("tensorrt_rtx")
    checked = PROPERTIES[name]
    found = {seed: checked.check(checked.recipe.from_seed(seed)) for seed in range(count)}
    assert {seed: verdict.mismatch for seed, verdict in found.items() if verdict.mismatch} == {}
    assert sum(bool(verdict.compared) for verdict in found.values()) >= count / 2


@pytest.mark.parametrize("with_grappler", [False, True])
def test_a_wrong_pass_is_a_mismatch(scratch_registry, with_grappler):
    @register_pass("wrong")
    @rule(Op("AddV2", "x", "y"))
    def subtract(build, x, y):
        return build.op("Sub", x, y) if x.dtype.is_floating else None

    graphs = map(PROPERTIES["stock"].recipe.from_seed, range(20))
    assert any(check_in_session(graph, "wrong", with_grappler).mismatch for graph in graphs)
