"""Comparing two models from the command line, and printing the verdict."""

import dataclasses
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from passes import formats
from passes.cli import terminal
from passes.cli.options import Comparing, Reading
from passes.cli.source import InputModel, read_source
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import Array, GraphpassError, Model, ShapeAttr
from passes.ir.shape import format_shape
from passes.manager import Pipeline
from passes.ops import infer_shapes
from passes.ops.tftrt import uses_tftrt
from passes.trt.engines.node import find_engines
from passes.trt.runtime.queue import why_no_gpu
from passes.verify.comparison import Comparison, compare
from passes.verify.inputs import seeded_trials
from passes.verify.native import as_objects, has_objects, is_saved_model, native
from passes.verify.pairing import pair
from passes.verify.subject import Rejected, Result, Subject, Trial
from passes.verify.tolerance import ENGINE_TOLERANCES, Tolerance, mixed_precision

FAILED = 1


def tolerance_of(options: Comparing) -> Tolerance | None:
    return None if options.tolerance is None else Tolerance(options.tolerance)


def read_counterpart(path: Path, original: InputModel) -> InputModel:
    """Read the second model with the first's inputs and outputs, as far as they apply to it."""
    original.require_signatures()
    reading = dataclasses.replace(original.reading, shape=None)
    plain = read_source(path, Reading(tags=reading.tags if path.is_dir() else None))
    if is_saved_model(plain.model):
        return read_source(path, reading) if is_saved_model(original.model) else plain

    signatures, graph = original.model.signatures, plain.model.graph
    signature = signatures.get(DEFAULT_KEY) or next(iter(signatures.values()))
    # Freezing a TensorFlow 2 model names its inputs and outputs after their signature keys.
    is_renamed = has_objects(original.model)
    inputs, outputs = (
        [*(side if is_renamed else side.values())] for side in (signature.inputs, signature.outputs)
    )
    inputs, found = ([name for name in side if name.partition(":")[0] in graph] for side in (inputs, outputs))
    is_alike = found == outputs and (inputs or not signature.inputs)
    return read_source(path, Reading(inputs, outputs)) if is_alike else plain


def compare_sources(
    original: InputModel, other: InputModel, options: Comparing, feeds: Mapping[str, Array]
) -> Comparison:
    """Both run in stock TensorFlow, by each of its loaders; then the other by its engines, if it can."""
    first, second, tolerance = original.model, other.model, tolerance_of(options)
    keys = list(first.signatures)
    if not is_saved_model(second):
        keys = [key for key in keys if key in second.signatures] or keys[:1]

    def compared(reference: Subject, candidate: Subject, tolerance: Tolerance | None) -> Comparison:
        attempts = [trials_for(original, key, feeds, options.seed, second) for key in keys]
        return compare(reference, candidate, attempts, tolerance)

    first_folder, second_folder = _folder(first), _folder(second)
    restored = [model for model in (first, second) if uses_tftrt(model)]
    for model in restored:
        Pipeline.parse("restore-tftrt").run(model)
    reference = native(first, first_folder)
    own_precision, own_tolerance = mixed_precision(first) or ("fp32", None)
    natively = tolerance or own_tolerance
    comparison = compared(reference, native(second, second_folder), natively)
    if comparison.is_verified and has_objects(first) and has_objects(second):
        again = compared(as_objects(first, first_folder), as_objects(second, second_folder), natively)
        comparison = again if again.mismatch is not None else comparison
    if comparison.is_verified and (engines := find_engines(second)):
        if (reason := why_no_gpu()) is not None:
            comparison.note(f"only the native path was compared, not the engines: {reason}")
        else:
            served = _Served(second)
            precisions = [own_precision, *(engine.settings.precision for engine in engines)]
            loosest = Tolerance(max(ENGINE_TOLERANCES[name] for name in precisions))
            comparison = compared(reference, Subject(second, served), tolerance or loosest)
            comparison.note(f"through the engines: {served.statistics}")
    if natively is not tolerance:
        comparison.note(f"the original computes in {own_precision}, so all floats have that tolerance")
    if restored:
        comparison.note("TF-TRT's engines did not run: their subgraphs are compared")
    if left_out := [key for key in first.signatures if key not in keys]:
        comparison.note(f"a graph has no signatures, so these were left out: {', '.join(left_out)}")
    return comparison


def trials_for(
    source: InputModel, signature: str, feeds: Mapping[str, Array], seed: int, other: Model | None = None
) -> Iterator[list[Trial]]:
    """Seeded trials at the shapes of `--shape`, and within the sizes that the other model has fixed."""
    shapes = {
        key: list(dict.fromkeys(dims for each in ranges for dims in each))
        for key, ranges in source.by_key(signature, source.shapes).items()
    }
    if other is not None and (pairing := pair(source.model, other, signature)) is not None:
        infer_shapes(other.graph)
        tensors = other.signatures[pairing.signature].inputs
        for key, theirs in pairing.inputs.items():
            if (dims := ShapeAttr.of(other.graph.value(tensors[theirs]).shape).dims) is not None:
                shapes.setdefault(key, [dims])
    return seeded_trials(
        source.model, signature, feeds=source.by_key(signature, feeds), shapes=shapes, seed=seed
    )


def print_comparison(comparison: Comparison) -> None:
    if comparison.mismatch is not None:
        feeds = comparison.mismatch.trials[-1].feeds
        terminal.say(f"MISMATCH: {comparison.mismatch.description}")
        terminal.say(
            f"inputs: {terminal.abridged([f'{key}{format_shape(x.shape)}' for key, x in feeds.items()])}"
        )
    elif comparison.is_verified:
        terminal.say(
            f"verified: {terminal.counted(comparison.compared, 'output tensor')} agreed; "
            f"largest relative error {comparison.largest_error:.1e}"
        )
    else:
        terminal.say("NOT VERIFIED: the comparison proves nothing. Try inputs of your own with --feed.")
    for note in comparison.notes:
        terminal.say(f"note: {note}")


def _folder(model: Model) -> Path | None:
    return formats.origin_of(model).path if is_saved_model(model) and not uses_tftrt(model) else None


class _Served:
    """A runner that goes through the engines."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.statistics = ""

    def __call__(self, trials: Sequence[Trial]) -> list[Result]:
        from passes.trt.serving import FallbackWarning, load

        served = load(self._model, build_new_shapes=True)
        results: list[Result] = []
        with warnings.catch_warnings(action="ignore", category=FallbackWarning):
            for trial in trials:
                try:
                    outputs = served.signatures[trial.signature](**trial.feeds)
                    results.append({key: np.asarray(array) for key, array in outputs.items()})
                except GraphpassError as error:
                    results.append(Rejected(str(error)))
        self.statistics = str(served.statistics)
        return results
