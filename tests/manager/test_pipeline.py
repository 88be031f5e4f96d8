from dataclasses import dataclass

import pytest

from passes import GraphpassError, Op, Pipeline, register_condition, register_pass, register_pipeline, rule
from passes.manager import Hook, PassError
from tests.manager.models import chain


@pytest.fixture
def calls(scratch_registry):
    """Registers the passes a, b and c, which change nothing and log their runs here."""
    log = []
    for name in "abc":
        register_pass(name)(lambda model, name=name: log.append(name))

    @register_pass("drop-one")
    def drop_one(model):
        for node in model.graph.find("Neg")[:1]:
            model.graph.replace(node, node.inputs[0])

    return log


def names_run(pipeline, model):
    return [record.name for record in Pipeline(pipeline).run(model).passes]


def test_edits_reach_into_groups_and_named_pipelines(calls):
    register_pipeline("inner", "a,repeat(b,a)")
    pipeline = Pipeline("inner", Pipeline("c"))
    assert str(pipeline) == "a,repeat(b,a),c"
    assert str(pipeline.insert_before("a", "c")) == "c,a,repeat(b,c,a),c"
    assert str(pipeline.insert_after("b", "c", "c")) == "a,repeat(b,c,c,a),c"
    assert str(pipeline.replace("b", "repeat(c)")) == "a,repeat(repeat(c),a),c"
    assert str(pipeline.remove("a")) == "repeat(b),c"
    assert str(pipeline) == "a,repeat(b,a),c"
    with pytest.raises(GraphpassError, match=r"no pass 'cse'"):
        pipeline.remove("cse")


def test_passes_compose_as_objects(scratch_registry):
    @register_pass("scale")
    @dataclass
    class Scale:
        factor: float = 1.0
        node_names: tuple[str, ...] = ()

        def run(self, model):
            pass

    @register_pass("drop-abs")
    @rule(Op("Abs", "x"))
    def drop_abs(build, x):
        return x

    pipeline = Pipeline(Scale(node_names=("a b", "c")), drop_abs, Scale)
    assert str(pipeline) == 'scale{node-names=["a b",c]},drop-abs,scale'
    assert Pipeline.parse(str(pipeline)) == pipeline
    with pytest.raises(GraphpassError, match="register_pass"):
        Pipeline(lambda model: None)


def test_repeat_stops_at_a_fixed_point_or_its_limit(calls):
    assert names_run("repeat(drop-one)", chain("Neg", "Neg")) == ["drop-one"] * 3
    assert names_run(Pipeline("drop-one").repeat(max_rounds=1), chain("Neg", "Neg")) == ["drop-one"]
    assert "stopped after 10 rounds" in Pipeline("repeat(drop-one)").run(chain(*["Neg"] * 12)).notes[0]


def test_a_pass_is_skipped_while_the_model_is_as_it_last_saw_it(calls):
    Pipeline("a,b,a,drop-one,a").run(chain("Neg"))
    assert calls == ["a", "b", "a"]


def test_conditions_see_the_model_as_it_is_by_then(calls):
    @register_condition("is-small")
    def is_small(model):
        return model.node_count < 3

    pipeline = Pipeline(
        Pipeline("a").only_if(is_small),
        Pipeline("drop-one").only_if(has_op=["Abs", "Neg"]),
        Pipeline("b").only_if("is-small"),
        Pipeline("c").unless(has_op="Neg"),
    )
    text = (
        "if{check=is-small}(a),if{has-op=[Abs,Neg]}(drop-one),if{check=is-small}(b),unless{has-op=[Neg]}(c)"
    )
    assert str(pipeline) == text
    assert names_run(text, chain("Neg")) == ["drop-one", "b", "c"]


def test_order_is_checked_before_anything_runs(calls):
    register_pass("middle", after=("a",), before=("b",))(lambda model: None)
    for text, complaint in (("c,middle,a", "after 'a'"), ("c,repeat(b),middle", "before 'b'")):
        with pytest.raises(GraphpassError, match=f"'middle' must come {complaint}"):
            Pipeline(text).run(chain())
    assert calls == []
    assert names_run("middle", chain()) == ["middle"]
    assert names_run("a,middle,b", chain()) == ["a", "middle", "b"]


def test_a_failure_names_pass_rule_node_and_line(calls):
    @register_pass("broken")
    @rule("Abs")
    def divide_by_zero(build):
        return 1 // 0

    with pytest.raises(PassError) as caught:
        Pipeline("a,repeat(b,broken,c),a").run(chain("Abs"))
    for part in ("pass broken", "ZeroDivisionError", "rule divide_by_zero", "'n0'", "test_pipeline.py, line"):
        assert part in str(caught.value)
    assert caught.value.remaining == "broken,c,repeat(b,broken,c),a"
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_hooks_hear_every_event_in_order(scratch_registry):
    register_pass("drop-abs")(rule(Op("Abs", "x"))(lambda build, x: x))
    register_pass("fail")(lambda model: model.graph.node("absent"))
    events = []

    class Listener(Hook):
        def before_pass(self, model, name):
            events.append(f"before {name}")

        def after_rule(self, model, rule, node):
            events.append(f"rule at {node}")

        def after_pass(self, model, record):
            events.append(f"after {record.name}: {record.nodes_before} to {record.nodes_after}")

        def on_failure(self, model, name, error):
            events.append(f"failed {name}")

    with pytest.raises(PassError, match="pass fail: the graph has no node 'absent'"):
        Pipeline("drop-abs,fail").run(chain("Abs"), hooks=[Listener()])
    assert events == ["before drop-abs", "rule at n0", "after drop-abs: 3 to 2", "before fail", "failed fail"]


def test_a_pipeline_that_contains_itself_is_refused(scratch_registry):
    register_pipeline("ping", "repeat(pong)")
    register_pipeline("pong", "ping")
    with pytest.raises(GraphpassError, match="'ping' contains itself"):
        Pipeline("ping")
