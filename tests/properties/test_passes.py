"""What must hold for every built-in pass, on generated graphs, with TensorFlow as the oracle."""

import dataclasses

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from passes import GraphpassError, Pipeline
from passes.formats import graph_def_bytes
from passes.ir.guards import guard_of
from passes.manager import registry
from passes.testing import Tolerance, assert_equivalent, graphs
from passes.testing.properties import tolerance_after
from passes.verify.native import fetch
from passes.verify.subject import Rejected

# A pass that is in neither table is held to the properties as it is, as soon as it is registered.
TESTED_APART = {
    "bind-inputs": "changes the inputs",
    "extract": "changes the inputs and outputs",
    "set-shapes": "narrows the inputs",
    "partition-tpu": "needs a TPU cluster",
    "relax-arithmetic": "changes results for special values",
    "strip-debug": "drops errors",
}
WITH_OPTIONS = ["fold-constants{max-bytes=8}", "inline{max-nodes=0}", "inline{force=true}"]
PASSES = WITH_OPTIONS + [
    name
    for name, definition in registry.built_in_definitions().items()
    if isinstance(definition, registry.PassDefinition)
    and name not in TESTED_APART
    # A conversion's passes need each other, and an engine's fusions make ops that TensorFlow lacks.
    and not definition.module.startswith("passes.trt")
]
MANY = settings(max_examples=settings().max_examples * 3)


def is_in_order(names):
    try:
        Pipeline(*names).check_order()
    except GraphpassError:
        return False
    return True


def assert_kept(graph, *names):
    report = Pipeline(*names).run(graph.load())
    if any(record.changed for record in report.passes):
        assert_equivalent(graph, *names, tolerance=tolerance_after(report))


def optimized(model):
    return Pipeline("default").run(model), graph_def_bytes(model)


@MANY
@given(graphs())
def test_each_pass_alone_keeps_results_and_errors(graph):
    for name in PASSES:
        assert_kept(graph, name)


@MANY
@given(graphs(max_motifs=10), st.permutations(PASSES), st.integers(2, len(PASSES)))
def test_any_order_of_passes_keeps_results_and_errors(graph, order, count):
    assume(is_in_order(order[:count]))
    assert_kept(graph, *order[:count])


@MANY
@given(graphs(max_motifs=10))
def test_the_default_pipeline_keeps_results_and_is_deterministic_and_idempotent(graph):
    assert_kept(graph, "default")
    model = graph.load()
    once = optimized(model)[1]
    assert optimized(graph.load())[1] == once
    reread = dataclasses.replace(graph, graph_def=once, variables={}).load()
    assert [record.name for record in optimized(reread)[0].passes if record.changed] == []


@given(graphs(), st.data())
def test_any_tensor_may_be_fetched_or_fed(graph, data):
    model = graph.load()
    # Feeding what follows an effect would cut the edges that order the effects.
    plain = [node for node in model.graph if not guard_of(node).matters]
    values = [v for node in plain for v in node.outputs if v.uses and v.dtype.has_numpy and not v.is_ref]
    # A read of a reference variable shows later writes.
    assume(values and not model.graph.find("VariableV2"))
    fetched, fed = (data.draw(st.sampled_from(values)) for _ in range(2))
    known = fetch(model, graph.feeds[0], [fed.name])
    assume(not isinstance(known, Rejected))
    # Integers may be sizes or axes, which have to stay valid.
    other = abs(known[fed.name]) + 1 if fed.dtype.is_floating else known[fed.name]
    feeds = {**graph.feeds[0], fed.name: other}
    assert_kept(dataclasses.replace(graph, outputs=[*graph.outputs, fetched.name], feeds=[feeds]), "default")


@given(graphs(ops=["Mul", "AddV2", "MatMul"], dtypes=["float64"], special_values=False))
def test_fast_math_keeps_ordinary_results(graph):
    # Steep ops would turn its changes of rounding and of a zero's sign into large ones.
    steep = {"Reciprocal", "RealDiv", "Rsqrt", "Sqrt", "Log", "Pow", "FloorMod", "FloorDiv"}
    assume(not any(each.find(*steep) for each in graph.load().graphs))
    assert_equivalent(graph, "fast-math", tolerance=Tolerance(1e-9, 1e-9))


@given(graphs())
def test_fixed_shapes_keep_the_results_for_those_shapes(graph):
    feeds = graph.feeds[0]
    shapes = ["x".join(map(str, array.shape)) or "scalar" for array in feeds.values()]
    fixing = f"set-shapes{{inputs=[{','.join(feeds)}],shapes=[{','.join(shapes)}]}}"
    assert_equivalent(dataclasses.replace(graph, feeds=[feeds]), fixing, "default")
