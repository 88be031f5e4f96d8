"""A model beside its variants: make each, check its outputs, then time those that are right."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bindings import tensorflow
from passes.bench import environment, timing, variants
from passes.bench.variants import ModelFile, Stored, Variant
from passes.bench.worker import Worker, WorkerError
from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model
from passes.manager import Pipeline
from passes.trt.engines.node import dissolve_engines
from passes.trt.runtime.queue import why_no_gpu
from passes.verify.comparison import Comparison, judge, repeatable_results
from passes.verify.native import is_saved_model, native
from passes.verify.subject import Rejected, Result, Subject, Trial
from passes.verify.tolerance import ENGINE_TOLERANCES, Tolerance, mixed_precision

FORMAT_VERSION = 1
ORIGINAL = Variant("original")
# A row's status. Only the first has a speed, and only the last two are faults.
TIMED, UNAVAILABLE, WRONG, FAILED = "timed", "unavailable", "wrong", "failed"

_NO_TENSORFLOW = "timing it needs TensorFlow: pip install 'graphpass[tf]'"


@dataclass
class Contest:
    """`model` is `file`, loaded. `shapes` are those to build engines for, by default the trial's."""

    file: ModelFile
    model: Model
    seconds: float = 3.0
    threads: int | None = None
    tolerance: Tolerance | None = None
    shapes: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    progress: Callable[[str], None] = lambda message: None

    def run(
        self, entries: Sequence[Variant], candidates: Iterable[Trial], outputs: Result | None = None
    ) -> dict[str, Any]:
        """The results as JSON, on the first trial that the original accepts, or that gave `outputs`."""
        # By default TensorFlow claims all of a GPU's memory, which the other processes need too.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        self.progress("computing the original's outputs")
        self._trial, self._expected, notes = self._reference(candidates, outputs)
        rows: dict[str, dict[str, Any]] = {}
        timers: dict[str, Callable[[float], timing.Samples | None]] = {}
        with tempfile.TemporaryDirectory(prefix="graphpass-") as folder, contextlib.ExitStack() as workers:
            for number, variant in enumerate(entries):
                row = rows[variant.name] = {**vars(variant), "status": FAILED}
                try:
                    stored = self._make(variant, row, Path(folder, f"model{number}"))
                    if (worker := self._start(variant, row, stored, workers)) is not None:
                        timers[variant.name] = functools.partial(_sample, worker, row)
                except WorkerError as error:
                    row["reason"] = str(error)
            self.progress("timing")
            for name, samples in timing.take_turns(timers, self.seconds).items():
                rows[name] |= {"status": TIMED, "speed": samples.summary(variants.batch_of(self._trial))}
        baseline = rows.get(ORIGINAL.name, {}).get("speed")
        for row in rows.values():
            if baseline and "speed" in row:
                row["speed"]["speedup"] = round(baseline["median_ms"] / row["speed"]["median_ms"], 3)
        return {
            "version": FORMAT_VERSION,
            "hardware": environment.hardware(),
            "versions": environment.versions(),
            "model": str(self.file.path),
            "signature": self._trial.signature,
            "inputs": {key: list(array.shape) for key, array in self._trial.feeds.items()},
            "threads": self.threads,
            "notes": notes,
            "rows": list(rows.values()),
        }

    def _reference(
        self, candidates: Iterable[Trial], outputs: Result | None
    ) -> tuple[Trial, Result, list[str]]:
        """Without Grappler, which can change a result; so the original is checked like the others."""
        if outputs is not None:
            oracle, notes = Subject(self.model, lambda trials: [outputs]), ["the expected outputs were given"]
        elif tensorflow.is_installed():
            is_folder = self.file.path.is_dir() and is_saved_model(self.model)
            oracle, notes = native(self.model, self.file.path if is_folder else None), []
        else:
            oracle, notes = _in_numpy(self.model), ["the expected outputs come from NumPy"]
        problems = []
        for trial in candidates:
            comparison = Comparison()
            (expected,) = repeatable_results(oracle, [trial], comparison)
            if isinstance(expected, Rejected):
                problems.append(f"the original does not run: {expected.reason}")
                continue
            if self._compare(trial, expected, expected, None).is_verified:
                return trial, expected, comparison.notes + notes
            problems.append("the original's outputs are random, empty or NaN, so none could be checked")
        raise GraphpassError(f"{problems[0]}. Try other inputs, with --feed or --shape")

    def _make(self, variant: Variant, row: dict[str, Any], target: Path) -> Stored:
        key = self._trial.signature
        original = Stored.of(self.file, self.model, key)
        if variant.pipeline is None:
            return original
        self.progress(f"converting: {variant.name}")
        tensors = self.model.signatures[key].inputs
        shapes = {self.model.graph.value(tensors[k]).name: [x.shape] for k, x in self._trial.feeds.items()}
        with Worker() as worker:
            stored, row["conversion"] = worker.call(
                variants.convert, original, variant, {**shapes, **self.shapes}, target
            )
        return stored

    def _start(
        self, variant: Variant, row: dict[str, Any], stored: Stored, workers: contextlib.ExitStack
    ) -> Worker | None:
        """The process that holds the variant, if it runs here and is right."""
        by_engines = variant.precision is not None
        if obstacle := why_no_gpu() if by_engines else None if tensorflow.is_installed() else _NO_TENSORFLOW:
            row |= {"status": UNAVAILABLE, "reason": obstacle}
            return None
        self.progress(f"loading: {variant.name}")
        limits = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
        worker = workers.enter_context(
            Worker(dict.fromkeys(limits, str(self.threads)) if self.threads else {})
        )
        started = worker.call(variants.start, stored, self._trial, by_engines)
        # On a GPU, TensorFlow multiplies in the same 19-bit format as a float32 engine.
        precision = variant.precision or ("fp32" if started.runs_on.endswith("GPU") else None)
        own_precision, tolerance = mixed_precision(self.model) or ("fp32", None)
        if precision:
            tolerance = Tolerance(max(ENGINE_TOLERANCES[precision], ENGINE_TOLERANCES[own_precision]))
        comparison = self._compare(self._trial, self._expected, started.outputs, self.tolerance or tolerance)
        row["runs_on"] = started.runs_on
        if comparison.mismatch is not None:
            row |= {"status": WRONG, "reason": comparison.mismatch.description}
            return None
        row["error"] = comparison.largest_error
        row["start"] = {"seconds": started.seconds, "peak_megabytes": started.peak_megabytes}
        return worker

    def _compare(
        self, trial: Trial, expected: Result, outputs: Result, tolerance: Tolerance | None
    ) -> Comparison:
        comparison, other = Comparison(), Subject(self.model, lambda trials: [outputs])
        judge(comparison, self.model, other, [trial], [expected], tolerance, same_errors=False)
        return comparison


def _sample(worker: Worker, row: dict[str, Any], seconds: float) -> timing.Samples | None:
    try:
        return worker.call(variants.sample, seconds)
    except WorkerError as error:
        row["reason"] = str(error)
        return None


def _in_numpy(model: Model) -> Subject:
    from passes.trt.serving import load

    frozen = copy_model(model)
    dissolve_engines(frozen)
    Pipeline.parse("freeze-variables").run(frozen)
    served = load(frozen)

    def run(trials: Sequence[Trial]) -> list[Result]:
        try:
            return [served.signatures[trial.signature](**trial.feeds) for trial in trials]
        except GraphpassError as error:
            error.add_note("Or save its outputs elsewhere with `graphpass run -o`, and give --expected.")
            raise

    return Subject(model, run)
