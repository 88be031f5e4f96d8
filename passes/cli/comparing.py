"""Comparing two models from the command line, and printing the verdict."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

from passes import formats
from passes.cli import terminal
from passes.cli.options import Comparing, Reading
from passes.cli.source import InputModel, read_source
from passes.execute.loader import is_saved_model
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import Array, Model, ShapeAttr
from passes.ir.shape import format_shape
from passes.manager import Pipeline
from passes.ops import infer_shapes
from passes.ops.tftrt import uses_tftrt
from passes.trt.engines.node import find_engines
from passes.verify.comparison import Comparison, compare
from passes.verify.inputs import seeded_trials
from passes.verify.lowering import lower, lowered_native
from passes.verify.native import as_objects, has_objects, native
from passes.verify.pairing import pair
from passes.verify.subject import Subject, Trial
from passes.verify.tolerance import Tolerance, mixed_precision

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
    """Both run in stock TensorFlow, by each of its loaders; then the other by its engines, if it has any."""
    first, second, tolerance = original.model, other.model, tolerance_of(options)
    keys = list(first.signatures)
    if not is_saved_model(second):
        keys = [key for key in keys if key in second.signatures] or keys[:1]

    restored = [model for model in (first, second) if uses_tftrt(model)]
    folders = _folder(first), _folder(second)
    for model in restored:
        Pipeline.parse("restore-tftrt").run(model)
    own_precision, own_tolerance = mixed_precision(first) or ("fp32", None)
    natively = tolerance or own_tolerance

    def compared(source: InputModel, reference: Subject, candidate: Subject) -> Comparison:
        attempts = [trials_for(source, key, feeds, options.seed, second) for key in keys]
        return compare(reference, candidate, attempts, natively)

    comparison = compared(original, native(first, folders[0]), native(second, folders[1]))
    if not comparison.has_run and (lowered := lower(first)) is not None:
        source = dataclasses.replace(original, model=(first := lowered.model))
        comparison = compared(source, native(first), lowered_native(second))
        comparison.note(lowered.note)
        comparison.is_lowered = True
    elif comparison.is_verified and has_objects(first) and has_objects(second):
        subjects = as_objects(first, folders[0]), as_objects(second, folders[1])
        again = compare(*subjects, [[trials] for trials, _ in comparison.agreed], natively)
        comparison = again if again.mismatch is not None else comparison
    if comparison.is_verified and find_engines(second):
        from passes.testing.engines import compare_engines  # It imports the converters.

        comparison = compare_engines(first, second, comparison, tolerance)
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
        if comparison.mismatch.cause is not None:
            terminal.say(comparison.mismatch.cause)
    elif comparison.is_verified:
        terminal.say(
            f"verified: {terminal.counted(comparison.compared, 'output tensor')} agreed; "
            f"largest relative error {comparison.largest_error:.1e}"
        )
    else:
        obstacle = comparison.obstacle or "the comparison proves nothing. Try inputs of your own with --feed"
        terminal.say(f"NOT VERIFIED: {obstacle}.")
    for note in comparison.notes:
        terminal.say(f"note: {note}")


def _folder(model: Model) -> Path | None:
    return formats.origin_of(model).path if is_saved_model(model) and not uses_tftrt(model) else None
