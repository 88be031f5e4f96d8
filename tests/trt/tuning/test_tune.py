"""The search on the network interpreter, with times that the tests make up."""

import itertools
import json
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.ir import GraphpassError
from passes.manager import Builder, Op, register_pass, rule
from passes.testing.backend import InterpreterBackend
from passes.trt.conversion import planning
from passes.trt.engines import build
from passes.trt.engines.node import find_engines
from passes.trt.engines.probe import probe_name
from passes.trt.engines.specialize import specialize
from passes.trt.serving import builder
from passes.trt.serving.widening import static_profile
from passes.trt.tuning import bench, moves, tune_engines
from passes.trt.tuning.report import TuningSection
from tests.cli.conftest import graphpass  # noqa: F401
from tests.graphs import Traced
from tests.registry import scratch_registry  # noqa: F401
from tests.trt.engines import conv, normal

SHAPE = (2, 5, 5, 6)
MERGE, POOL = "engine-merge-convolutions", "engine-pool-last"


@pytest.fixture(scope="module")
def inception():
    def block(x):
        inputs = x, x, tf.nn.avg_pool2d(x, 3, 1, "SAME")
        return tf.concat([tf.nn.relu(conv(each, 1, 2, seed=seed)) for seed, each in enumerate(inputs)], 3)

    return Traced(block, {"x": [None, *SHAPE[1:]]}, x=normal(*SHAPE))


@pytest.fixture
def costs(monkeypatch):
    """Maps a pass to the factor by which it changes a call's time. A plan is the text of its fusions."""
    factors = {}

    def plan(settings, profile):
        return f"{settings.pipeline_for(profile)} {profile}".encode()

    def measure(candidate, call):
        chosen = [factor for name, factor in factors.items() if name in candidate.fusions]
        return np.prod([1e-3, *(next(each) if hasattr(each, "__next__") else each for each in chosen)])

    monkeypatch.setattr(tune_engines, "open_gpu", InterpreterBackend)
    monkeypatch.setattr(bench, "measure", measure)
    monkeypatch.setattr(build, "compile_network", lambda network, settings, first, *_: plan(settings, first))
    monkeypatch.setattr(builder, "build_apart", lambda _, *request: builder.Built(plan(*request[:2])))
    # Few edits keep the tests quick.
    monkeypatch.setattr(moves, "ORDER", (POOL, MERGE, "engine-bias"))
    return factors


def tuned(graph, shapes=(SHAPE,), options="jobs=4", **settings):
    model = graph.load()
    passes.trt.convert(model, shapes={"x": list(shapes)}, fusions="engine-bias", **settings)
    report = passes.Pipeline(f"tune{{{options}}}").run(model)
    (engine,) = find_engines(model)
    return engine, report.sections[TuningSection].shapes


def verdicts(search):
    return [(each.change, each.verdict) for each in search.trials]


def test_gains_are_combined_and_stored_for_their_shape_alone(inception, costs, tmp_path):
    costs |= {MERGE: 0.8, POOL: 0.9, "engine-bias": 0.5}
    engine, (search,) = tuned(inception, self_check=True)
    assert verdicts(search)[:3] == [(f"+{POOL}", "faster"), (f"+{MERGE}", "kept"), ("-engine-bias", "slower")]
    assert (search.fusions, search.speedup) == (f"{POOL},{MERGE},engine-bias", pytest.approx(1 / 0.72))

    engine.function.model.save(tmp_path / "tuned.pb")
    (saved,) = find_engines(passes.load(tmp_path / "tuned.pb"))
    assert bytes(saved.plans[0].read()).startswith(search.fusions.encode())
    assert sorted(saved.function.model.attachments) == sorted([saved.plans[0].file, probe_name(saved)])
    for shape, splits in ((SHAPE, 1), ((3, *SHAPE[1:]), 0)):
        assert (
            len(specialize(saved.function, static_profile((shape,)), saved.settings).find("SplitV")) == splits
        )


@pytest.mark.parametrize(
    "factor",
    [
        1.1,
        0.995,
        itertools.cycle([0.7, 0.7, 1.2]),
        itertools.chain([0.7] * bench.ROUNDS, itertools.repeat(1.05)),
    ],
    ids=["slower", "tiny gain", "noisy", "lucky once"],
)
def test_without_a_clear_gain_the_model_stays(inception, costs, factor):
    costs[MERGE] = factor
    engine, (search,) = tuned(inception)
    assert (search.fusions, engine.settings.tuned) == ("", ())
    assert "kept" not in dict(verdicts(search)).values()
    assert bytes(engine.plans[0].read()).startswith(b"engine-bias ")


def test_a_wrong_candidate_is_rejected_however_fast(inception, costs, scratch_registry, monkeypatch):  # noqa: F811
    @register_pass("engine-planted")
    @rule(Op("Relu", "x"))
    def leak(build: Builder, x):
        return build.op("LeakyRelu", x, alpha=0.2)

    monkeypatch.setattr(moves, "ORDER", (MERGE, "engine-planted", "engine-bias"))
    costs |= {"engine-planted": 0.1, MERGE: 0.9}
    engine, (search,) = tuned(inception)
    assert verdicts(search)[:2] == [(f"+{MERGE}", "kept"), ("+engine-planted", "wrong")]
    assert "output 0 differs" in search.trials[1].problem
    assert "planted" not in repr(engine.settings)


def test_a_candidate_that_fails_to_build_is_reported(inception, costs, monkeypatch):
    def refuse(*_):
        raise GraphpassError("no kernel")

    monkeypatch.setattr(builder, "build_apart", refuse)
    _, (search,) = tuned(inception)
    assert {(each.verdict, each.problem) for each in search.trials} == {("failed", "no kernel")}


def test_nothing_is_built_once_the_time_is_over(inception, costs):
    costs[MERGE] = 0.5
    _, (search,) = tuned(inception, options="seconds=1e-9")
    assert (search.trials, search.fusions, search.untried) == ([], "", 5)


def test_a_builder_process_is_stopped_at_the_deadline(inception):
    model = inception.load()
    passes.trt.convert(model, shapes={"x": [SHAPE]})
    (engine,) = find_engines(model)
    with pytest.raises(GraphpassError, match="out of time"):
        builder.build_apart(engine.function, engine.settings, engine.plans[0].profile, None, time.monotonic())


def test_a_range_keeps_its_plan_and_tunes_its_usual_shape(inception, costs):
    costs[MERGE] = 0.8
    engine, (search,) = tuned(inception, [((1, *SHAPE[1:]), SHAPE, (4, *SHAPE[1:]))])
    assert not search.stores_plan and bytes(engine.plans[0].read()).startswith(b"engine-bias ")
    assert engine.settings.pipeline_for(engine.plans[0].profile) == "engine-bias"
    assert MERGE in engine.settings.pipeline_for(static_profile((SHAPE,)))


def test_shapes_that_shared_a_plan_get_their_own(inception, costs, monkeypatch):
    monkeypatch.setattr(planning, "_MIN_SHARED_WEIGHT_BYTES", 0)
    costs[MERGE] = 0.8
    engine, searches = tuned(inception, [SHAPE, (3, *SHAPE[1:])])
    assert [each.trials[0].change for each in searches] == ["a plan of its own"] * 2
    assert [plan.is_shared for plan in engine.plans] == [False, False]
    assert sorted(engine.node.attrs["_graphpass_attachments"]) == sorted(
        x.file.encode() for x in engine.plans
    )


def test_every_move_gives_a_pipeline_and_optional_passes_go_in_their_place():
    engine = passes.Pipeline("engine")
    edited = {str(move): str(move.apply(engine)) for move in moves.moves_for(engine)}
    assert f"{POOL},{MERGE},engine-concat-norm" in edited[f"+{MERGE}"]
    assert "engine-split-product{parts=4}," in edited["+engine-split-product{parts=4}"]
    assert "engine-gelu" not in edited["-engine-gelu"] and "-engine-layer-norm" not in edited


def test_the_command_prints_and_reports_what_it_tried(graphpass, inception, costs):  # noqa: F811
    costs[MERGE] = 0.8
    Path("in.pb").write_bytes(inception.graph_def.SerializeToString())
    flags = ["--shape", "x=2x5x5x6", "--fusions", "engine-bias", "--report", "r.json", "--verify"]
    out = graphpass("tune", "in.pb", "-o", "out.pb", *flags, "--seconds", 600).out
    assert f"+{MERGE}" in out and "1.250 times as fast as untuned" in out
    (search,) = json.loads(Path("r.json").read_text())["tuning"]["shapes"]
    assert find_engines(passes.load("out.pb"))[0].settings.tuned == (((SHAPE,), search["fusions"]),)


def test_the_command_needs_a_gpu_and_plans(graphpass, monkeypatch):  # noqa: F811
    monkeypatch.setattr(tune_engines, "why_no_gpu", lambda: "there is no driver")
    assert "tuning needs a GPU: there is no driver" in graphpass("tune", "in.pb", "-o", "out.pb", code=2).err
    assert "build none" in graphpass("tune", "in.pb", "-o", "out.pb", "--dry-run", code=2).err
    assert not Path("out.pb").exists()
