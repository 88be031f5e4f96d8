"""What an engine should give: its native function, computed on the host."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passes.execute.schedule import CallPath, Run, Step, nodes_for
from passes.ir import Array, DType, Function, Model, Node, Value
from passes.trt.engines.settings import EngineSettings
from passes.trt.precision.execution import Execution
from passes.trt.precision.samples import Sample
from passes.verify.ties import PRODUCTS, after_ties
from passes.verify.tolerance import ENGINE_TOLERANCES, Tolerance, mixed_precision, wrong_elements

# The noise on each product, as a share of the tolerance. That is a few times an engine's own rounding.
_NOISE = 1 / 8
# An engine's rounding flips other ties than the noise does, and perhaps more of them.
_SLACK_FACTOR = 3


@dataclass(frozen=True)
class Expected:
    """One output. `slack` is the share of its elements that near ties may change, as in a top-k."""

    array: Array
    slack: float


def engine_tolerance(model: Model, settings: Iterable[EngineSettings]) -> Tolerance:
    """That of the lowest precision among the engines and the model's own arithmetic."""
    own, _ = mixed_precision(model) or ("fp32", None)
    return Tolerance(max(ENGINE_TOLERANCES[name] for name in (own, *(each.precision for each in settings))))


def expected_outputs(function: Function, inputs: Sequence[Array], tolerance: Tolerance) -> list[Expected]:
    """Raises GraphpassError, or MissingExtraError if an op needs TensorFlow."""
    exact, unstable = run_native(function, inputs), after_ties(function)
    noisy = run_native(function, inputs, tolerance.relative * _NOISE) if unstable else exact
    found = []
    for value, want, moved in zip(function.results, exact, noisy):
        is_comparable = value.node in unstable and want.size and want.shape == moved.shape
        share = float(wrong_elements(want, moved, tolerance).mean()) if is_comparable else 0.0
        found.append(Expected(want, share * _SLACK_FACTOR))
    return found


def run_native(function: Function, inputs: Sequence[Array], noise: float = 0.0) -> list[Array]:
    """With `noise`, each product is off by about that share of its typical element."""
    arguments, results = function.arguments, function.results
    with _Noisy(function.model, noise) as execution, np.errstate(all="ignore"):
        schedule = execution.schedule(arguments, results, nodes_for(function, arguments, results), None)
        return [np.asarray(each) for each in schedule(Run(), list(inputs))]


def engine_inputs(
    model: Model, functions: Iterable[Function], feeds: Mapping[str, Array]
) -> dict[Function, list[Array]]:
    """The arguments of the first call of each function that these feeds, by tensor name, reach."""
    graph, functions = model.graph, list(functions)
    given = {graph.value(name): array for name, array in feeds.items()}
    signatures = tuple(
        key
        for key, each in model.signatures.items()
        if all(
            v in given or v.node.op == "PlaceholderWithDefault"
            for v in map(graph.value, each.inputs.values())
        )
    )
    with _Recorder(model, functions) as recorder, contextlib.suppress(_AllRecorded):
        recorder.run(Sample("the probe", given, signatures))
    seen = recorder.seen
    return {f: [seen[v] for v in f.arguments] for f in functions if all(v in seen for v in f.arguments)}


class _Noisy(Execution):
    def __init__(self, model: Model, noise: float) -> None:
        super().__init__(model, lambda value, array: None)
        self._noise, self._random = noise, np.random.default_rng(0)

    def watcher(self, value: Value) -> None:
        return None

    def kernel(self, node: Node, path: CallPath) -> Step:
        exact = super().kernel(node, path)

        def noisy(run: Run, inputs: list[Any]) -> list[Any]:
            (y,) = exact(run, inputs)
            scale = self._noise * np.sqrt(np.square(y).sum() / max(y.size, 1))
            return [np.asarray(y + scale * self._random.standard_normal(y.shape), y.dtype)]

        return noisy if self._noise and node.op in PRODUCTS and node.output.dtype is DType.FLOAT32 else exact


class _AllRecorded(Exception):
    """The rest of the model need not run."""


class _Recorder(Execution):
    def __init__(self, model: Model, functions: Iterable[Function]) -> None:
        super().__init__(model, lambda value, array: None)
        self._wanted = {value for function in functions for value in function.arguments}
        self.seen: dict[Value, Array] = {}

    def watcher(self, value: Value) -> Step | None:
        def record(run: Run, inputs: list[Any]) -> list[Any]:
            if isinstance(inputs[0], np.ndarray | np.generic):
                self.seen.setdefault(value, np.asarray(inputs[0]))
            if len(self.seen) == len(self._wanted):
                raise _AllRecorded
            return []

        return record if value in self._wanted else None
