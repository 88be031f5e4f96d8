"""Benchmark a model against its variants: convert each, check its outputs, and time the correct ones."""

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bindings import tensorflow
from passes.bench import baseline, environment, statistics, variants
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
    # Earlier results to compare with.
    baseline: Mapping[str, Any] | None = None
    # A worker has only the plugins' passes, while this process may have registered more.
    converts_here: bool = False

    def run(
        self, entries: Sequence[Variant], candidates: Iterable[Trial], outputs: Result | None = None
    ) -> dict[str, Any]:
        """The results as JSON, on the first trial that the original accepts, or that gave `outputs`."""
        # By default TensorFlow claims all of a GPU's memory, which the other processes need too.
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        self.progress("computing the original's outputs")
        self._trial, self._expected, notes = self._reference(candidates, outputs)
        inputs = {key: list(array.shape) for key, array in self._trial.feeds.items()}
        if self.baseline is not None:
            baseline.check_comparable(self.baseline, inputs, self.threads)
        rows: dict[str, dict[str, Any]] = {}
        timers: dict[str | None, Callable[[float], Latencies | None]] = {None: statistics.time_reference}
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
            timed = statistics.take_turns(timers, self.seconds)
        machine = statistics.machine(timed.pop(None))
        for name, rounds in timed.items():
            speed = statistics.speed(rounds, timed.get(ORIGINAL.name), variants.batch_of(self._trial))
            rows[name] |= {"status": TIMED, "speed": speed}
        results = {
            "version": baseline.FORMAT_VERSION,
            "hardware": environment.hardware(),
            "versions": environment.versions(),
            "model": str(self.file.path),
            "signature": self._trial.signature,
            "inputs": inputs,
            "threads": self.threads,
            "notes": notes,
            "machine": machine,
            "rows": list(rows.values()),
        }
        if self.baseline is not None and timed:
            results["baseline"] = baseline.compare(results, self.baseline)
        return results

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
            variant = replace(
                variant, pipeline=str(Pipeline(Pipeline.built_in(self._lowering), variant.pipeline or ""))
            )
        if variant.pipeline is None:
            return original
        self.progress(f"converting: {variant.name}")
        tensors = self.model.signatures[key].inputs
        shapes = {self.model.graph.value(tensors[k]).name: [x.shape] for k, x in self._trial.feeds.items()}
        arguments = original, variant, {**shapes, **self.shapes}, target
        if self.converts_here:
            stored, cost = variants.convert(*arguments)
            # The peak is the caller's.
            row["conversion"] = {**cost, "peak_megabytes": None}
            return stored
        with Worker() as worker:
            stored, row["conversion"] = worker.call(variants.convert, *arguments)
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
