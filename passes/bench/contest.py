"""Benchmark a model against its variants: convert each, check its outputs, and time the correct ones."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bindings import tensorflow
from passes.bench import environment, variants
from passes.bench.variants import ModelFile, Stored, Variant
from passes.bench.worker import Worker, WorkerError
from passes.execute.loader import is_saved_model
from passes.execute.timing import Latencies
from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model
from passes.manager import Pipeline
from passes.trt.conversion.prepare import dissolve_engines
from passes.trt.runtime.queue import why_no_gpu
from passes.verify.comparison import Comparison, compare_results, repeatable_results
from passes.verify.lowering import lower
from passes.verify.native import native
from passes.verify.subject import Rejected, Result, Subject, Trial
from passes.verify.tolerance import ENGINE_TOLERANCES, Tolerance, mixed_precision

FORMAT_VERSION = 1
ROUNDS = 10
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
        timers: dict[str, Callable[[float], Latencies | None]] = {}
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
            for name, latencies in take_turns(timers, self.seconds).items():
                rows[name] |= {
                    "status": TIMED,
                    "speed": summary(latencies, variants.batch_of(self._trial)),
                }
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
        """The reference runs without Grappler, which can change results, so the original is checked too."""
        if outputs is not None:
            oracle, notes = Subject(self.model, lambda trials: [outputs]), ["the expected outputs were given"]
        elif tensorflow.is_installed():
            is_folder = self.file.path.is_dir() and is_saved_model(self.model)
            oracle, notes = native(self.model, self.file.path if is_folder else None), []
        else:
            oracle, notes = _in_numpy(self.model), ["the expected outputs come from NumPy"]
        problems = []
        lowered = lower(self.model) if outputs is None and tensorflow.is_installed() else None
        for trial in candidates:
            comparison = Comparison()
            (expected,) = repeatable_results(oracle, [trial], comparison)
            self._lowering = ""
            if isinstance(expected, Rejected) and lowered is not None:
                (expected,) = repeatable_results(native(lowered.model), [trial], comparison)
                self._lowering = lowered.pipeline
                comparison.note(f"{lowered.note}, which every row in TensorFlow starts from")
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
        if self._lowering and variant.precision is None:
            variant = replace(variant, pipeline=str(Pipeline(self._lowering, variant.pipeline or "")))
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
        """The worker that has loaded the variant; None if it cannot run here or its outputs are wrong."""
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
        # On a GPU, TensorFlow multiplies in TF32, as a float32 engine does.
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
        compare_results(comparison, self.model, other, [trial], [expected], tolerance, same_errors=False)
        return comparison


def _sample(worker: Worker, row: dict[str, Any], seconds: float) -> Latencies | None:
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


def take_turns(
    timers: Mapping[str, Callable[[float], Latencies | None]], seconds: float
) -> dict[str, Latencies]:
    """Time each for `seconds`, in rotating rounds so that drift hits all alike. None drops one out."""
    names, results = list(timers), {name: Latencies() for name in timers}
    for round_number in range(ROUNDS if names else 0):
        first = round_number % len(names)
        for name in [*names[first:], *names[:first]]:
            if name not in results:
                continue
            if (latencies := timers[name](seconds / ROUNDS)) is None:
                del results[name]
            else:
                results[name].wall += latencies.wall
                results[name].cpu += latencies.cpu
    return results


def summary(latencies: Latencies, batch: int) -> dict[str, Any]:
    median, p99 = np.percentile(latencies.wall, [50, 99]).tolist()
    return {
        "calls": len(latencies.wall),
        "median_ms": round(median * 1e3, 4),
        "p99_ms": round(p99 * 1e3, 4),
        "cpu_ms": round(float(np.median(latencies.cpu)) * 1e3, 4),
        "items_per_second": round(batch * len(latencies.wall) / sum(latencies.wall), 2),
    }
