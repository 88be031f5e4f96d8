"""Asserting that a pipeline keeps a graph's results."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model
from passes.ir.interface import signature_key
from passes.manager import PassError, Pipeline, Report, registry
from passes.manager.hooks import CheckStructure
from passes.manager.report import count_ops
from passes.testing.case import GraphCase
from passes.trt.engines.node import find_engines
from passes.verify.blame import find_blame
from passes.verify.comparison import compare
from passes.verify.inputs import checked_feeds, seeded_trials
from passes.verify.native import native
from passes.verify.subject import Trial
from passes.verify.tolerance import Tolerance

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

Feeds = Mapping[str, Any]


class PassAssertionError(PassError, AssertionError):
    """A wrong rewrite fails the assertion, also when a check stops it before it can run."""


def assert_equivalent(
    graph: "Model | GraphCase | SearchStrategy[GraphCase]",
    *passes: Any,
    tolerance: Tolerance | None = None,
    explain: bool = True,
    feeds: Feeds | Sequence[Feeds] | None = None,
) -> Report:
    """Run the passes on a copy, and assert that stock TensorFlow gives the same results and errors.

    `passes` are the parts of a Pipeline. A Model runs on seeded inputs, and fails if they prove nothing. A
    strategy runs as a Hypothesis test, and fails if the passes change none of its graphs. The graph must be
    well formed after each pass. With `explain`, a failure names the pass, the rule and the tensor, and lists
    a smaller graph. Returns the report, whose `fired` shows what was exercised.

    `feeds` gives a Model's inputs by key, for one run or a list of runs; those left out are made up. In place
    of passes there may be a second Model, to compare with. The last part may be an op's `converter`, or
    `passes.trt.convert` (use `functools.partial` for options): the engines are then compared too, on the
    GPU or else in the network interpreter.
    """
    __tracebackhide__ = True
    if not isinstance(graph, Model | GraphCase) and not hasattr(graph, "example"):
        raise GraphpassError(f"assert_equivalent takes a Model or graphs(...), not a {type(graph).__name__}")
    if not isinstance(graph, Model) and (feeds is not None or any(isinstance(p, Model) for p in passes)):
        raise GraphpassError("generated graphs have their own feeds, and take no second model")
    runs = [feeds] if isinstance(feeds, Mapping) else list(feeds or ())
    check = functools.partial(_check, parts=passes, tolerance=tolerance, explain=explain, feeds=runs)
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
        raise AssertionError(
            f"{total.pipeline} changed none of {len(reports)} graphs, so nothing was tested{_declined(total)}"
        )
    return total


def _declined(report: Report) -> str:
    reasons = dict.fromkeys(each for record in report.passes for each in record.declined)
    return "".join(f"\ndeclined: {reason}" for reason in reasons)


def _check(
    graph: Model | GraphCase,
    parts: Sequence[Any],
    tolerance: Tolerance | None,
    explain: bool,
    feeds: Sequence[Feeds],
) -> Report:
    __tracebackhide__ = True
    original = graph.load() if isinstance(graph, GraphCase) else graph
    rewritten, report, pipeline = _rewrite(original, parts)
    if pipeline is None and report.pipeline and not find_engines(rewritten):
        if isinstance(graph, Model):
            raise AssertionError(f"no engine was built, so nothing was tested{_declined(report)}")
        report.passes = [dataclasses.replace(record, changed=False) for record in report.passes]

    is_generated = isinstance(graph, GraphCase)
    if isinstance(graph, GraphCase):
        if not any(record.changed for record in report.passes):
            return report
        keyed = [{name.removesuffix(":0"): array for name, array in each.items()} for each in graph.feeds]
        attempts: Any = [[[Trial(DEFAULT_KEY, each) for each in keyed]]]
    elif feeds:
        key = signature_key(original, None)
        given = [seeded_trials(original, key, feeds=checked_feeds(original, key, each)) for each in feeds]
        attempts = [[[trial for batches in given for trial in next(batches)]]]
    else:
        attempts = [seeded_trials(original, key) for key in original.signatures]
    comparison = compare(native(original), native(rewritten), attempts, tolerance, same_errors=is_generated)
    if comparison.is_verified and find_engines(rewritten):
        from passes.testing.engines import compare_engines  # It imports the converters.

        comparison, pipeline = compare_engines(original, rewritten, comparison, tolerance), None

    if (mismatch := comparison.mismatch) is not None:
        blame = (
            find_blame(original, original, pipeline, mismatch, tolerance) if explain and pipeline else None
        )
        where = f"after {report.pipeline}" if report.pipeline else "in the second model"
        raise AssertionError(f"{where}, {mismatch.description}\n{blame or mismatch.cause or ''}".strip())
    if not (is_generated or comparison.is_verified):
        reasons = filter(None, [comparison.obstacle, *comparison.notes])
        raise AssertionError(f"the comparison proves nothing: {'; '.join(reasons)}")
    return report


def _rewrite(original: Model, parts: Sequence[Any]) -> tuple[Model, Report, Pipeline | None]:
    """The model to compare with, and the pipeline if that alone made it."""
    __tracebackhide__ = True
    if len(parts) == 1 and isinstance(other := parts[0], Model):
        return other, Report("", count_ops(original), count_ops(other)), None
    rewritten = copy_model(original)
    if parts and callable(parts[-1]) and not registry.is_registered(parts[-1]):
        from passes.testing import conversion  # It imports the converters.

        if conversion.is_conversion(parts[-1]):
            return rewritten, conversion.convert_with(parts[-1], rewritten, parts[:-1]), None
    pipeline = Pipeline(*parts)
    try:
        return rewritten, pipeline.run(rewritten, hooks=[CheckStructure()]), pipeline
    except PassError as error:
        raise PassAssertionError(str(error), error.pass_name, error.remaining) from error.__cause__
