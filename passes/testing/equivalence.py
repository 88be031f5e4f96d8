"""Asserting that a pipeline keeps a graph's results."""

from typing import Any

from passes.formats.editing import copy_model
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import Model
from passes.manager import Pipeline, Report
from passes.manager.hooks import CheckStructure
from passes.testing.case import GraphCase
from passes.verify.blame import find_blame
from passes.verify.comparison import compare
from passes.verify.inputs import seeded_trials
from passes.verify.native import native
from passes.verify.subject import Trial
from passes.verify.tolerance import Tolerance


def assert_equivalent(
    graph: GraphCase | Model, *passes: Any, tolerance: Tolerance | None = None, explain: bool = True
) -> Report:
    """Run the passes on a copy, and assert that stock TensorFlow gives the same results and errors.

    `passes` are the parts of a Pipeline. A Model runs on seeded inputs, and fails if they prove nothing.
    The graph must be well formed after each pass. With `explain`, a failure names the pass, the rule and
    the tensor, and lists a smaller graph. Returns the report, whose `fired` shows what was exercised.
    """
    __tracebackhide__ = True
    pipeline = Pipeline(*passes)
    original = graph.load() if isinstance(graph, GraphCase) else graph
    rewritten = copy_model(original)
    report = pipeline.run(rewritten, hooks=[CheckStructure()])

    is_generated = isinstance(graph, GraphCase)
    if isinstance(graph, GraphCase):
        if not any(record.changed for record in report.passes):
            return report
        keyed = [{name.removesuffix(":0"): array for name, array in feeds.items()} for feeds in graph.feeds]
        attempts: Any = [[[Trial(DEFAULT_KEY, feeds) for feeds in keyed]]]
    else:
        attempts = [seeded_trials(original, key) for key in original.signatures]
    comparison = compare(native(original), native(rewritten), attempts, tolerance, same_errors=is_generated)

    if (mismatch := comparison.mismatch) is not None:
        blame = find_blame(original, original, pipeline, mismatch, tolerance) if explain else None
        raise AssertionError(f"after {pipeline}, {mismatch.description}\n{blame or ''}".strip())
    if not (is_generated or comparison.is_verified):
        raise AssertionError(f"the comparison proves nothing: {'; '.join(comparison.notes)}")
    return report
