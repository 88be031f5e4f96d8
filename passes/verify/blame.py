"""Finding the pass and the rule that first make a model fail."""

import bisect
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from passes.formats import as_graph
from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model
from passes.manager import Hook, PassRecord, Pipeline
from passes.verify.comparison import Comparison, Mismatch, compare_results, with_paired_keys
from passes.verify.native import native
from passes.verify.pairing import pair
from passes.verify.reduction import Reduced, first_difference, reduce_graph
from passes.verify.subject import Subject
from passes.verify.tolerance import Tolerance


@dataclass
class Blame:
    """Each finding is None where it could not be made."""

    pass_text: str
    rule: str | None = None
    node: str | None = None
    tensor: str | None = None
    reduced: Reduced | None = None

    def __str__(self) -> str:
        lines = [f"pass at fault: {self.pass_text}"]
        if self.rule is not None:
            lines.append(f"rule at fault: {self.rule}, at node {self.node}")
        if self.tensor is not None:
            lines.append(f"first tensor that differs: {self.tensor}")
        if self.reduced is not None:
            lines.append(f"a graph of {self.reduced.model.node_count} nodes that still fails:")
            lines += [f"  {line}" for line in self.reduced.listing()]
        return "\n".join(lines)


def find_blame(
    original: Model,
    start: Model,
    pipeline: Pipeline,
    mismatch: Mismatch,
    tolerance: Tolerance | None = None,
    progress: Callable[[str], object] = lambda message: None,
    subject_of: Callable[[Model], Subject] = native,
    stop_at: str | None = None,
) -> Blame | None:
    """Bisect over the passes, then over the rewrites of one. None if the pipeline's result does not fail.

    `start` is what the pipeline runs on: the original, or one prepared from it. Neither is changed. Passes
    run several times, so they must be deterministic. The search ends before the pass named `stop_at`.
    """
    same_errors = mismatch.is_lost_error

    def fails(model: Model, subject_of: Callable[[Model], Subject] = subject_of) -> bool:
        outcome = Comparison()
        compare_results(
            outcome, original, subject_of(model), mismatch.trials, mismatch.expected, tolerance, same_errors
        )
        return outcome.mismatch is not None

    progress("finding the pass at fault")
    history = _History(start, stop_at)
    with contextlib.suppress(_Stop):
        pipeline.run(copy_model(start), hooks=[history])
    states = history.states
    if len(states) == 1 or not fails(states[-1]) or fails(states[0]):
        return None
    index = _first_failing(len(states) - 1, lambda count: fails(states[count]))
    before, after, blame = states[index - 1], states[index], Blame(history.names[index - 1])

    progress(f"finding the rule at fault in {blame.pass_text}")
    culprit = Pipeline.parse(blame.pass_text)
    firings = _replay(before, culprit, None)[1]
    if firings and fails(_replay(before, culprit, len(firings))[0]):
        count = _first_failing(len(firings), lambda count: fails(_replay(before, culprit, count)[0]))
        blame.rule, blame.node = firings[count - 1]
        after = _replay(before, culprit, count)[0]

    progress("cutting the graph down")
    if (inlined := _inlined(before, blame.node)) is not None:
        with contextlib.suppress(GraphpassError):
            if fails(rewritten := _replay(inlined, culprit, None)[0], native):
                before, after = inlined, rewritten
    trial = mismatch.trials[-1]
    if (pairing := pair(original, before, trial.signature)) is not None:
        signature = before.signatures[pairing.signature]
        feeds = with_paired_keys(trial, pairing).by_tensor(before)
        outputs = list(signature.outputs.values())
        blame.tensor, values = first_difference(before, after, feeds, outputs, tolerance)
        roots = [blame.tensor] if blame.tensor else _used_outputs(before, blame.node) or outputs
        blame.reduced = reduce_graph(before, roots, values, culprit, tolerance)
    return blame


def _first_failing(last: int, fails: Callable[[int], bool]) -> int:
    """A count that fails although the one before does not, given that 0 passes and `last` fails."""
    return bisect.bisect_left(range(last), True, lo=1, key=fails)


def _inlined(model: Model, node: str | None) -> Model | None:
    """A plain graph with its calls inlined, since nothing can be fetched from inside a function."""
    if not model.functions or (node is not None and node in model.graph):
        return None
    inlined = copy_model(model)
    try:
        as_graph(inlined)
        Pipeline("inline{force=true}").run(inlined)
    except GraphpassError:
        return None
    return inlined


def _used_outputs(model: Model, name: str | None) -> list[str]:
    if name is None or name not in model.graph:
        return []
    return [value.name for value in model.graph.node(name).outputs if value.is_used]


class _History(Hook):
    """The model at the start, and after each pass that changed it."""

    def __init__(self, start: Model, stop_at: str | None) -> None:
        self.states = [start]
        self.names: list[str] = []
        self._stop_at = stop_at

    def before_pass(self, model: Model, name: str) -> None:
        if name.partition("{")[0] == self._stop_at:
            raise _Stop

    def after_pass(self, model: Model, record: PassRecord) -> None:
        if record.changed and not model.is_private:
            self.states.append(copy_model(model))
            self.names.append(record.name)


class _Stop(BaseException):
    """Not an Exception, so that no pass mistakes it for a failure."""


class _Firings(Hook):
    def __init__(self, limit: int | None) -> None:
        self.seen: list[tuple[str, str]] = []
        self._limit = limit

    def after_rule(self, model: Model, rule: str, node: str) -> None:
        self.seen.append((rule, node))
        if len(self.seen) == self._limit:
            raise _Stop


def _replay(start: Model, culprit: Pipeline, limit: int | None) -> tuple[Model, Sequence[tuple[str, str]]]:
    """A copy of the model after the pass's first `limit` rewrites, and the rule and node of each."""
    model, firings = copy_model(start), _Firings(limit)
    with contextlib.suppress(_Stop):
        culprit.run(model, hooks=[firings])
    return model, firings.seen
