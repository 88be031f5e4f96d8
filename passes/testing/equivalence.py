"""Asserting that a pipeline keeps a graph's results."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import Model
from passes.ir.copying import copy_model
from passes.manager import Pipeline, Report
from passes.manager.hooks import CheckStructure
from passes.testing.case import GraphCase
from passes.verify.blame import find_blame
from passes.verify.comparison import compare
from passes.verify.inputs import seeded_trials
from passes.verify.native import native
from passes.verify.subject import Trial
from passes.verify.tolerance import Tolerance

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy


def assert_equivalent(
    graph: "Model | GraphCase | SearchStrategy[GraphCase]",
    *passes: Any,
    tolerance: Tolerance | None = None,
    explain: bool = True,
) -> Report:
    """Run the passes on a copy, and assert that stock TensorFlow gives the same results and errors.

    `passes` are the parts of a Pipeline. A Model runs on seeded inputs, and fails if they prove nothing. A
    strategy runs as a Hypothesis test, and fails if the passes change none of its graphs. The graph must be
    well formed after each pass. With `explain`, a failure names the pass, the rule and the tensor, and lists
    a smaller graph. Returns the report, whose `fired` shows what was exercised.
    """
    __tracebackhide__ = True
    check = functools.partial(_check, pipeline=Pipeline(*passes), tolerance=tolerance, explain=explain)
    return check(graph) if isinstance(graph, Model | GraphCase) else _check_all(graph, check)


def _check_all(strategy: "SearchStrategy[GraphCase]", check: Callable[[GraphCase], Report]) -> Report:
    from hypothesis import HealthCheck, Phase, given, settings

    __tracebackhide__ = True
    reports = []

    # TensorFlow is too slow for deadlines, and an explanation cuts a graph down faster than shrinking does.
    @settings(
        deadline=None,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
        report_multiple_bugs=False,
        database=None,
    )
    @given(strategy)
    def keeps_results(graph: GraphCase) -> None:
        __tracebackhide__ = True
        reports.append(check(graph))

    keeps_results()
    total = Report(reports[0].pipeline, Counter())
    for report in reports:
        total.ops_before += report.ops_before
        total.ops_after += report.ops_after
        total.passes += report.passes
    if not any(record.changed for record in total.passes):
        reasons = "".join(
            f"\ndeclined: {reason}"
            for reason in dict.fromkeys(each for record in total.passes for each in record.declined)
        )
        raise AssertionError(
            f"{total.pipeline} changed none of {len(reports)} graphs, so nothing was tested{reasons}"
        )
    return total


def _check(
    graph: Model | GraphCase, pipeline: Pipeline, tolerance: Tolerance | None, explain: bool
) -> Report:
    __tracebackhide__ = True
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
