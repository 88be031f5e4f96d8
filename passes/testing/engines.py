"""Comparing a converted model, run through its engines, with the original's results."""

import contextlib
import dataclasses
import os
import time
import warnings
from collections.abc import Mapping, Sequence

import numpy as np

from bindings import MissingExtraError, tensorrt
from passes.ir import Array, GraphpassError, Model
from passes.ir.copying import copy_model
from passes.testing.backend import InterpreterBackend
from passes.testing.diagnosis import diagnose
from passes.trt.engines.expected import engine_inputs, engine_tolerance
from passes.trt.engines.node import find_engines
from passes.trt.engines.probe import remove_probe
from passes.trt.runtime.queue import why_no_gpu
from passes.trt.serving import FallbackWarning, ServedModel, load
from passes.trt.serving.backend import GpuBackend
from passes.trt.serving.statistics import RUN_FAILED
from passes.verify.comparison import Comparison, Mismatch, compare_results, with_paired_keys
from passes.verify.inputs import inlined
from passes.verify.pairing import pair
from passes.verify.subject import Rejected, Result, Subject, Trial
from passes.verify.ties import after_ties
from passes.verify.tolerance import Tolerance, difference

# For each signature, the interpreter starts no further trial after the first, and gives up at the second.
_ENOUGH_SECONDS, _MAX_SECONDS = 60, 900
# The model, its specialized copy, the network and the interpreter each hold the weights.
_COPIES_OF_WEIGHTS = 4


def compare_engines(
    original: Model, converted: Model, native: Comparison, tolerance: Tolerance | None = None
) -> Comparison:
    """On the GPU, or else in the network interpreter, with the trials on which the native paths agreed."""
    comparison = Comparison(agreed=native.agreed, notes=list(native.notes))
    try:
        tensorrt.library()
        _EngineRun(original, copy_model(converted), tolerance, comparison).run()
    except (MemoryError, TimeoutError) as error:
        comparison.obstacle = f"the engines are too large for the network interpreter ({error}). Use a GPU"
    except MissingExtraError as error:
        comparison.obstacle = f"only the native path was compared. {error}"
    return comparison


class _TimeLimited(InterpreterBackend):
    needs_plans = False

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._deadline = self._start + _MAX_SECONDS

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start


class _EngineRun:
    def __init__(
        self, original: Model, model: Model, tolerance: Tolerance | None, comparison: Comparison
    ) -> None:
        self._original, self._model, self._comparison = original, model, comparison
        self._no_gpu, self._engines = why_no_gpu(), find_engines(model)
        self._tolerance = tolerance or engine_tolerance(original, [each.settings for each in self._engines])
        # The self-check would replace a wrong plan, which is what this looks for.
        for engine in self._engines:
            remove_probe(engine)
        self._flat = inlined(original)
        self._after_ties = after_ties(self._flat.graph)

    def run(self) -> None:
        comparison, engine_calls = self._comparison, 0
        if self._no_gpu is not None:
            self._require_memory()
        for trials, expected in comparison.agreed:
            self._backend = GpuBackend(0) if self._no_gpu is None else _TimeLimited()
            # Loaded afresh, so that its state is the stored one.
            served = load(
                self._model, build_new_shapes=True, backend=self._backend, warm_up=False, specialize=False
            )
            self._run_trials(served, trials, expected)
            if comparison.mismatch is not None:
                return
            statistics = served.statistics
            engine_calls += statistics.engine_calls
            for reason in statistics.reasons:
                comparison.note(reason)
            if statistics.fallbacks[RUN_FAILED]:
                comparison.obstacle = "an engine failed to run"
        if not engine_calls:
            comparison.obstacle = "no engine ran on these inputs. Try inputs of your own with --feed"
        calls = f"{engine_calls} engine call{'s' * (engine_calls != 1)}"
        if self._no_gpu is None:
            comparison.note(f"through the engines on the GPU: {calls}")
        else:
            comparison.note(f"through the engines in the network interpreter: {calls}")
            comparison.note(f"the plans themselves did not run: {self._no_gpu}")

    def _require_memory(self) -> None:
        tensors = [node.output.tensor for engine in self._engines for node in engine.function.find("Const")]
        needed = _COPIES_OF_WEIGHTS * sum(4 * tensor.size for tensor in tensors if tensor is not None)
        with contextlib.suppress(AttributeError, ValueError):  # Windows has no sysconf.
            if needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
                raise MemoryError(f"it would need {needed >> 30} GiB of memory")

    @property
    def _seconds_interpreted(self) -> float:
        return self._backend.seconds if isinstance(self._backend, _TimeLimited) else 0.0

    def _run_trials(self, served: ServedModel, trials: Sequence[Trial], expected: Sequence[Result]) -> None:
        accepted = [(trial, want) for trial, want in zip(trials, expected) if not isinstance(want, Rejected)]
        for number, (trial, want) in enumerate(accepted):
            if self._comparison.compared and number and self._seconds_interpreted > _ENOUGH_SECONDS:
                self._comparison.note(
                    "the network interpreter is slow on this model, so it skipped some inputs"
                )
                return
            self._run_trial(served, trial, want, is_first=not number)
            if self._comparison.mismatch is not None:
                return

    def _run_trial(
        self, served: ServedModel, trial: Trial, want: Mapping[str, Array], is_first: bool
    ) -> None:
        comparison, pairing = self._comparison, pair(self._original, self._model, trial.signature)
        assert pairing is not None
        got = _call(served, paired := with_paired_keys(trial, pairing))
        if self._seconds_interpreted > _MAX_SECONDS:
            raise TimeoutError(f"it took over {_MAX_SECONDS} s")

        # An argmax can make a right engine look wrong, or hide a wrong one. Then each is checked alone.
        outputs = self._flat.signatures[trial.signature].outputs
        unstable = [key for key in want if self._flat.graph.value(outputs[key]).node in self._after_ties]
        moved = [
            key
            for key in unstable
            if not isinstance(got, Rejected)
            and difference(want[key], got[pairing.outputs[key]], self._tolerance)
        ]
        if moved or (unstable and is_first):
            with contextlib.suppress(GraphpassError):
                if (fault := self._first_fault(paired)) is not None:
                    comparison.mismatch = Mismatch(
                        [trial], [want], "an engine differs from its function", fault
                    )
                    return
                want = {key: array for key, array in want.items() if key not in moved}
                comparison.compared += len(moved)
                for key in moved:
                    comparison.note(
                        f"rounding decides near ties in the output {key!r}, so on some inputs each engine "
                        "was compared with its function instead"
                    )

        other = Subject(self._model, lambda trials: [got])
        compare_results(
            comparison, self._original, other, [trial], [want], self._tolerance, same_errors=False
        )
        if comparison.mismatch is not None:
            try:
                cause = self._first_fault(paired) or "each engine agrees alone, but their rounding adds up"
            except GraphpassError as error:
                cause = f"the engines are at fault, but could not be compared one by one: {error}"
            if any(engine.settings.ranges for engine in self._engines):
                comparison.note("INT8 suits only inputs like its samples: give such inputs with --feed")
            comparison.mismatch = dataclasses.replace(comparison.mismatch, cause=cause)

    def _first_fault(self, trial: Trial) -> str | None:
        """Each engine gets the inputs that the native path gives it, so that no error carries over."""
        functions = [engine.function for engine in self._engines]
        reached = engine_inputs(self._model, functions, trial.by_tensor(self._model))
        faults = (
            diagnose(engine, reached[engine.function], self._tolerance, self._backend)
            for engine in self._engines
            if engine.function in reached and all(array.size for array in reached[engine.function])
        )
        return next(filter(None, faults), None)


def _call(served: ServedModel, trial: Trial) -> Result:
    with warnings.catch_warnings(action="ignore", category=FallbackWarning):
        try:
            outputs = served.signatures[trial.signature](**trial.feeds)
        except GraphpassError as error:
            return Rejected(str(error))
    return {key: np.asarray(array) for key, array in outputs.items()}
