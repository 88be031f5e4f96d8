"""The conversion as a pipeline: its text, the passes between its own, and the fusions."""

import json

import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.ir import GraphpassError
from passes.manager import Hook
from passes.manager.hooks import Dump
from passes.manager.plugins import load_plugin
from passes.ops import registry as ops_registry
from passes.trt.engines.extensions import extensions_digest
from passes.trt.engines.node import find_engines
from passes.trt.engines.specialize import specialize
from passes.trt.network import registry
from tests.graphs import Traced, assert_same
from tests.registry import scratch_registry  # noqa: F401
from tests.trt.engines import convert, normal, reasons

pytestmark = pytest.mark.usefixtures("scratch_registry")

X = normal(4, 8)
FP16 = "default,outline-segments,choose-precision{precision=fp16},build-engines"


def dense(x, width=8, seed=0):
    return tf.nn.gelu(x @ normal(x.shape[-1], width, seed=seed) + 1)


def cut(x):
    return tf.math.digamma(x)


def outlined(function):
    graph = Traced(function, x=X)
    passes.Pipeline("default,outline-segments").run(model := graph.load())
    return graph, model, passes.trt.segments(model)


def finish(graph, model, pipeline="build-engines"):
    report = passes.Pipeline(pipeline).run(model).to_json()
    for got, want in zip(graph.run(model), graph.run(), strict=True):
        assert_same(got, want, rtol=1e-4, atol=1e-5)
    return report


def described(model):
    return [(e.node.name, e.settings, [plan.profile for plan in e.plans]) for e in find_engines(model)]


@pytest.mark.parametrize(("text", "precision"), [(FP16, "fp16"), ("trt", "fp32")])
def test_the_text_gives_what_convert_gives(text, precision):
    graph = Traced(lambda x: dense(cut(dense(x))), x=X)
    converted, report = convert(graph, precision=precision)
    for each in (text, report.to_json()["pipeline"]):
        result = finish(graph, model := graph.load(), each)
        assert described(model) == described(converted)
        assert result["unconverted"] == report.to_json()["unconverted"] != []


def test_the_trt_pipeline_replaces_earlier_engines():
    model, _ = convert(graph := Traced(dense, x=X), precision="fp16")
    finish(graph, model, "trt")
    assert [engine.settings.precision for engine in find_engines(model)] == ["fp32"]


def test_each_step_is_dumped(tmp_path):
    passes.Pipeline(FP16).run(Traced(dense, x=X).load(), hooks=[Dump(tmp_path)])
    names = [path.stem[4:] for path in sorted(tmp_path.iterdir())]
    assert names[-4:] == ["outline-segments", "choose-precision", "engine-gelu", "build-engines"]


def test_segments_have_their_nodes_and_shares():
    _, _, (small, large) = outlined(lambda x: dense(cut(dense(x)), 512))
    assert "MatMul" in {node.op for node in small.nodes}
    assert 0 < small.share < 0.05 and 0.9 < large.share < 1


def test_a_dissolved_segment_stays_native_under_its_names():
    graph, model, (first, _) = outlined(lambda x: dense(cut(dense(x))))
    names = {node.name for node in first.nodes}
    first.dissolve("I said so")
    left = finish(graph, model)["unconverted"]
    assert {name for each in left if each["reason"] == "I said so" for name in each["nodes"]} == names
    with pytest.raises(GraphpassError, match="dissolved"):
        first.dissolve()


def test_independent_segments_merge():
    graph, model, (first, second) = outlined(lambda x: [dense(cut(x)), dense(cut(x + 1), seed=1)])
    size = len(first.nodes) + len(second.nodes)
    assert len(first.merge(second).nodes) == size
    assert len(finish(graph, model)["engines"]) == 1


def test_a_merge_that_would_make_a_cycle_changes_nothing():
    _, model, (first, second) = outlined(lambda x: dense(cut(dense(x))))
    version = model.version
    with pytest.raises(GraphpassError, match="cycle"):
        second.merge(first)
    assert model.version == version


@pytest.mark.parametrize("before", ["", "choose-precision{precision=fp16}"])
def test_a_segment_keeps_a_precision_of_its_own(before):
    graph, model, (first, _) = outlined(lambda x: dense(cut(dense(x))))
    passes.Pipeline(before).run(model)
    first.precision = "bf16"
    engines = finish(graph, model, "choose-precision{precision=fp16},build-engines")["engines"]
    assert [engine["precision"] for engine in engines] == ["bf16", "fp16"]
    with pytest.raises(GraphpassError, match="one of"):
        first.precision = "fp8"


def test_the_example_edits_segments():
    load_plugin("examples/tune_segments.py")
    graph = Traced(lambda x: [dense(x, 16), tf.exp(-dense(cut(x), 256)), dense(cut(x + 1), 256)], x=X)
    report = finish(graph, graph.load(), FP16.replace("choose", "tune-segments,choose"))
    assert [engine["precision"] for engine in report["engines"]] == ["fp32"]
    assert "it has under 5% of the arithmetic" in {each["reason"] for each in report["unconverted"]}


def register_fusion(factor=2):
    @passes.register_pass("double")
    @passes.rule(passes.Op("AddV2", "x", "x"))
    def double(build, x, *, enabled: bool = True):
        return build.op("Mul", x, build.constant(np.float32(factor))) if enabled else passes.Declined("off")


def doubled(x):
    return tf.tanh((y := dense(x)) + y)


def test_a_users_fusion_is_watched_reported_and_repeated_by_a_rebuild():
    register_fusion()
    fired = []

    class Watch(Hook):
        def after_rule(self, model, rule, node):
            fired.append(rule)

    model, report = convert(Traced(doubled, x=X), fusions="engine,double", hooks=[Watch()])
    assert {"gelu", "double"} <= set(fired) & set(report.pipeline.fired)
    assert {each.within for each in report.pipeline.passes if each.name == "double"} == {"build-engines"}
    (engine,) = find_engines(model)
    assert any(len(set(node.inputs)) == 1 for node in engine.function.find("AddV2"))
    assert engine.settings.pipeline == f"{passes.Pipeline('engine')},double"
    rebuilt = specialize(engine.function, None, engine.settings)
    assert [node.inputs[1].constant for node in rebuilt.find("Mul")] == [2]


def test_a_fusions_options_and_refusals_are_in_the_report():
    register_fusion()
    _, report = convert(Traced(doubled, x=X), fusions="double{enabled=false}")
    assert "double: off" in json.dumps(report.to_json()) and reasons(report) == {}


def test_a_fusion_with_private_ops_refuses_a_whole_model():
    with pytest.raises(GraphpassError, match="only inside engines"):
        passes.Pipeline("default,engine").run(Traced(dense, x=X).load())


def test_users_converters_and_fusions_change_the_cache_key(monkeypatch):
    monkeypatch.setattr(registry, "_converters", dict(registry.converters()))
    register_fusion()
    digests = [extensions_digest("engine"), extensions_digest("engine,double")]
    for convert_relu in (lambda net, node, x: x, lambda net, node, x: -x):
        passes.trt.converter("Relu")(convert_relu)
        digests.append(extensions_digest("engine"))
    assert digests[0] == "" and len(set(digests)) == 4


def towers(x):
    return cut(dense(cut(x))) + cut(dense(cut(x + 1), seed=1))


def test_independent_segments_of_one_stage_share_an_engine():
    graph = Traced(towers, x=X)
    assert len(finish(graph, graph.load(), FP16)["engines"]) == 1
    apart = FP16.replace("segments", "segments{merge-independent=false}")
    assert len(finish(graph, graph.load(), apart)["engines"]) == 2


@pytest.mark.parametrize(
    ("between", "count"), [(tf.math.digamma, 2), (lambda x: tf.strings.to_number(tf.as_string(x)), 1)]
)
def test_a_negligible_segment_stays_native_only_beside_tensorflow(between, count, monkeypatch):
    monkeypatch.setitem(ops_registry.kernel, "Digamma", lambda node, x: x)
    _, report = convert(Traced(lambda x: dense(between(dense(x)), 2048), x=X), dry_run=True)
    assert len(report.engines) == count
    assert ("tensorflow" in {each.runs_on for each in report.unconverted}) == (count == 1)
