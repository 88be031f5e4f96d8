import numpy as np
import pytest
import tensorflow as tf

from passes import GraphpassError, Pipeline, analyze, register_analysis, register_pass
from passes.ops import flops
from passes.trt.network.registry import Arithmetic, converters
from tests.graphs import Traced
from tests.manager.models import chain

pytestmark = pytest.mark.usefixtures("scratch_registry")


def test_an_analysis_is_cached_until_the_model_changes():
    runs, model = [], chain("Identity", "Relu")
    register_analysis("size")(lambda model: runs.append(1) or len(model.graph))
    assert [analyze(model, "size"), analyze(model, "size"), len(runs)] == [4, 4, 1]
    Pipeline("cse").run(model)
    assert (analyze(model, "size"), len(runs)) == (4, 1)
    Pipeline("remove-identities").run(model)
    assert analyze(model, "size") == len(model.graph) < 4
    model.signatures["serving_default"].outputs["also"] = "x:0"
    analyze(model, "size")
    assert len(runs) == 3


def test_an_analysis_must_exist_and_leave_the_model_alone():
    register_analysis("edits")(lambda model: model.graph.node("x").set_device("/CPU:0"))
    with pytest.raises(GraphpassError, match="'edits' changed the model"):
        analyze(chain(), "edits")
    with pytest.raises(GraphpassError, match=r"no analysis 'flop'\. Did you mean 'flops'"):
        analyze(chain(), "flop")


def test_flops_count_products_and_not_moves():
    traced = Traced(lambda x: tf.tanh(tf.transpose(x) @ tf.ones([3, 7])), x=np.ones((3, 5), np.float32))
    counts = analyze(traced.load(), "flops")
    assert {node.op: n for node, n in counts.by_node.items() if n} == {"MatMul": 2 * 5 * 3 * 7, "Tanh": 35}
    assert counts.total == 245


def test_flops_agree_with_the_converters_on_which_ops_are_products_or_free():
    kinds = {
        op: each.arithmetic for op, each in converters().items() if "passes." in each.function.__module__
    }
    assert [op for op, kind in kinds.items() if (kind is Arithmetic.PRODUCT) != flops.is_product(op)] == []
    assert [op for op, kind in kinds.items() if kind is Arithmetic.NONE and not flops.is_free(op)] == []


@pytest.mark.parametrize(
    ("text", "ran"), [("mine", ["cse", "mine"]), ("cse,prune,mine", ["cse", "prune", "mine"])]
)
def test_a_required_pass_runs_unless_it_has(text, ran):
    register_pass("mine", requires=("cse",))(lambda model: None)
    assert [record.name for record in Pipeline(text).run(chain("Relu")).passes] == ran


def test_requirements_may_be_mutual_but_not_missing():
    register_pass("a", requires=("b",))(lambda model: None)
    register_pass("b", requires=("a",))(lambda model: None)
    register_pass("c", requires=("csee",))(lambda model: None)
    assert [record.name for record in Pipeline("a").run(chain()).passes] == ["b", "a"]
    with pytest.raises(GraphpassError, match="no pass or pipeline 'csee'"):
        Pipeline("c").check_order()
