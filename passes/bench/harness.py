"""`passes.bench.run`: what `graphpass bench` does, from Python."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from passes import formats
from passes.bench.baseline import read_baseline
from passes.bench.contest import ORIGINAL, Contest
from passes.bench.variants import ModelFile, Variant
from passes.ir import GraphpassError, Model, copy_model
from passes.ir.interface import signature_key
from passes.manager import Pipeline
from passes.verify.inputs import checked_feeds, seeded_trials
from passes.verify.tolerance import ENGINE_TOLERANCES, Tolerance


def run(
    model: Any,
    pipelines: Sequence[Any] = ("default",),
    *,
    precisions: Sequence[str] = (),
    signature: str | None = None,
    feeds: Mapping[str, Any] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    seconds: float = 3.0,
    threads: int | None = None,
    tolerance: Tolerance | None = None,
    baseline: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    plugins: Sequence[str] = (),
) -> dict[str, Any]:
    """Time a model beside what each pipeline makes of it, and return the JSON of `graphpass bench`.

    `model` is a Model, which stays as it is, or whatever `passes.load` takes. Each pipeline also gives one
    row of engines for each of `precisions`. `feeds` and `shapes` go by input key; other inputs are made up.
    Pipelines run in this process, so any registered pass will do. Each result is checked, and then timed in a
    process of its own, which imports `plugins`. With a `baseline`, which is earlier results or their file,
    `results["baseline"]["regressed"]` tells whether a row has become slower beyond the noise.
    """
    earlier = None if baseline is None else read_baseline(baseline)
    variants = [ORIGINAL]
    for part in [pipelines] if isinstance(pipelines, str | Pipeline) else pipelines:
        Pipeline(part).check_order()
        variants += variants_of(part if isinstance(part, str) else str(Pipeline(part)), precisions)
    loaded = model if isinstance(model, Model) else formats.load(model)
    if formats.origin_of(loaded).saved_model is None:
        # A MetaGraph's file would have other keys.
        formats.as_graph(loaded := copy_model(loaded))
    key = signature_key(loaded, signature)
    for name in shapes or ():
        loaded.input(name, signature=key)
    batches = seeded_trials(
        loaded,
        key,
        feeds=checked_feeds(loaded, key, feeds or {}),
        shapes={name: [tuple(shape)] for name, shape in (shapes or {}).items()},
    )
    with tempfile.TemporaryDirectory(prefix="graphpass-") as folder:
        # The workers read a file, and the model may have been edited since it was loaded.
        loaded.save(path := Path(folder, "original"))
        file = ModelFile.written(path, loaded, key, plugins)
        contest = Contest(file, loaded, seconds, threads, tolerance, baseline=earlier, converts_here=True)
        trials = (trial for batch in batches for trial in batch)
        results = contest.run(list(dict.fromkeys(variants)), trials)
    return {**results, "model": str(formats.origin_of(loaded).path or "")}


def variants_of(pipeline: str, precisions: Sequence[str]) -> list[Variant]:
    """The pipeline's result in TensorFlow, and as engines of each precision."""
    for precision in precisions:
        if precision not in ENGINE_TOLERANCES:
            raise GraphpassError(f"{precision!r} is no precision: choose from {list(ENGINE_TOLERANCES)}")
    plain = Variant(pipeline if pipeline != ORIGINAL.name else f"pipeline {pipeline}", pipeline)
    return [plain, *(Variant(f"{pipeline} + {each}", pipeline, each) for each in precisions)]
