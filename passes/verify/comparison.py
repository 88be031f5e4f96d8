"""Running two models on the same inputs, and what that proves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from passes.ir import Array, Model, Node
from passes.verify.pairing import Pairing, pair
from passes.verify.subject import Rejected, Result, Subject, Trial
from passes.verify.tolerance import Tolerance, difference, is_all_nan, relative_error

# How often the original runs again, to learn which of its outputs are random.
_REPEATS = 4
_MAX_FAILURE_NOTES = 2


@dataclass(frozen=True)
class Mismatch:
    """The trials that led up to it, of which the last fails, and the original's results for them."""

    trials: Sequence[Trial]
    expected: Sequence[Result]
    description: str
    # Set if the engines are at fault: where they go wrong.
    cause: str | None = None

    @property
    def is_lost_error(self) -> bool:
        return isinstance(self.expected[-1], Rejected)


@dataclass
class Comparison:
    """`compared` counts the output tensors that agreed and could have disagreed."""

    compared: int = 0
    largest_error: float = 0.0
    mismatch: Mismatch | None = None
    # Whether the original accepted any trial.
    has_run: bool = False
    # Whether both models were lowered, as TensorFlow cannot run the original.
    is_lowered: bool = False
    # Why it proves nothing, although outputs agreed.
    obstacle: str | None = None
    # For each signature, the trials that proved something, with the original's results.
    agreed: list[tuple[Sequence[Trial], Sequence[Result]]] = field(default_factory=list)
    # What was left out, and why.
    notes: list[str] = field(default_factory=list)

    @property
    def is_verified(self) -> bool:
        return self.mismatch is None and self.obstacle is None and self.compared > 0

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def compare(
    original: Subject,
    other: Subject,
    attempts: Iterable[Iterable[Sequence[Trial]]],
    tolerance: Tolerance | None = None,
    same_errors: bool = False,
) -> Comparison:
    """Stops at the first mismatch.

    `attempts` has, for each signature, batches of trials; they run until one has compared an
    output. With `same_errors`, the other model must also reject what the original rejects.
    """
    comparison = Comparison()
    for batches in attempts:
        before = comparison.compared
        for trials in batches:
            expected = repeatable_results(original, trials, comparison)
            compare_results(comparison, original.model, other, trials, expected, tolerance, same_errors)
            comparison.has_run |= not all(isinstance(each, Rejected) for each in expected)
            if comparison.mismatch is not None:
                return comparison
            if comparison.compared > before:
                comparison.agreed.append((trials, expected))
                break
    return comparison


def compare_results(
    comparison: Comparison,
    original: Model,
    other: Subject,
    trials: Sequence[Trial],
    expected: Sequence[Result],
    tolerance: Tolerance | None,
    same_errors: bool,
) -> None:
    """Run the other model on trials of one signature, and record the outcome in `comparison`."""
    signature = trials[0].signature
    where = f"signature {signature!r}: " if len(original.signatures) > 1 else ""
    if (pairing := pair(original, other.model, signature)) is None:
        comparison.mismatch = Mismatch(trials, expected, f"the signature {signature!r} is missing")
        return
    for key in trials[0].feeds.keys() - pairing.inputs.keys():
        comparison.note(f"{where}only the original has the input {key!r}")
    results = other.run([with_paired_keys(trial, pairing) for trial in trials])
    for count, (want, got) in enumerate(zip(expected, results), 1):
        if isinstance(want, Rejected):
            start = f"{where}the original fails on some inputs: "
            if sum(note.startswith(start) for note in comparison.notes) < _MAX_FAILURE_NOTES:
                comparison.note(start + want.reason)
            problem = None
            if same_errors and not isinstance(got, Rejected):
                problem = f"it accepts inputs that the original rejects ({want.reason})"
        elif isinstance(got, Rejected):
            problem = f"it fails where the original does not: {got.reason}"
        else:
            problem = _first_problem(comparison, want, got, pairing, tolerance, where)
        if problem is not None:
            comparison.mismatch = Mismatch(trials[:count], expected[:count], where + problem)
            return


def with_paired_keys(trial: Trial, pairing: Pairing) -> Trial:
    feeds = {pairing.inputs[key]: array for key, array in trial.feeds.items() if key in pairing.inputs}
    return Trial(pairing.signature, feeds)


def _first_problem(
    comparison: Comparison,
    expected: Mapping[str, Array],
    results: Mapping[str, Array],
    pairing: Pairing,
    tolerance: Tolerance | None,
    where: str,
) -> str | None:
    for key, want in expected.items():
        if key not in pairing.outputs:
            return f"the output {key!r} is missing"
        got = results[pairing.outputs[key]]
        if (problem := difference(want, got, tolerance)) is not None:
            return f"the output {key!r} {problem}"
        if want.size == 0 or is_all_nan(want):
            comparison.note(
                f"{where}the output {key!r} was {'all NaN' if want.size else 'empty'} on some inputs"
            )
        else:
            comparison.compared += 1
            comparison.largest_error = max(comparison.largest_error, relative_error(want, got))
    return None


def repeatable_results(original: Subject, trials: Sequence[Trial], comparison: Comparison) -> list[Result]:
    """The original's results, less the outputs that change from one run to the next."""
    results = original.run(trials)
    ops = sorted({node.op for graph in original.model.graphs for node in graph if _is_random(node)})
    # An output that is random while a flag such as `training` is on can still be compared with it off.
    flags = [
        tuple(bool(x) for x in trial.feeds.values() if x.dtype == bool and not x.ndim) for trial in trials
    ]
    random: dict[tuple[bool, ...], set[str]] = {each: set() for each in flags}
    for _ in range(_REPEATS if ops else 0):
        for each, first, again in zip(flags, results, original.run(trials)):
            if not isinstance(first, Rejected) and not isinstance(again, Rejected):
                random[each].update(key for key in first if difference(first[key], again[key]))
    for key in sorted(set().union(*random.values())):
        when = "" if all(key in keys for keys in random.values()) else " on some inputs"
        comparison.note(f"the output {key!r} is random ({', '.join(ops)}){when}, so it was not compared")
    return [
        result if isinstance(result, Rejected) else {k: result[k] for k in result if k not in random[each]}
        for each, result in zip(flags, results)
    ]


def _is_random(node: Node) -> bool:
    definition = node.definition
    return node.op == "Timestamp" or (definition is not None and "seed2" in definition.attr_types)
