"""Checking that a generated graph keeps its results, in each of the ways that users run a model."""

import contextlib
import dataclasses
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import passes.trt
from passes import formats
from passes.execute.loader import as_array, loaded_session
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import Array, GraphpassError, Model
from passes.ir.guards import guard_of
from passes.manager import Pipeline, Report
from passes.ops.registry import approximate_ops
from passes.testing.backend import InterpreterBackend
from passes.testing.case import GraphCase
from passes.testing.generate.draft import tf
from passes.testing.generate.recipe import Recipe
from passes.verify.native import fetch
from passes.verify.subject import Rejected, Result
from passes.verify.tolerance import ENGINE_TOLERANCES, Tolerance, difference

# These sum the same terms, but in another order or with other weights.
_ROUNDING_RULES = frozenset(
    {
        "fold_into_weights",
        "merge_dilation",
        "pad_inside_convolution",
        "reduce_before_transposing",
        "transpose_inside_product",
        "use_depthwise_convolution",
    }
)
# A sum that cancels keeps the rounding errors of its terms: this many units in their last place.
_ULPS = 8
_ENGINE_EPSILON = {"fp32": 2.0**-11, "fp16": 2.0**-10}
_LARGEST_HALF = float(np.finfo(np.float16).max)

# Grappler and TensorRT keep neither NaN, nor the sign of a zero, nor the last bit.
_ORDINARY = Recipe(special_values=False, well_conditioned=True)
_ENGINE_DTYPES = ("float32", "float32", "float32", "float32", "int32", "int64")


@dataclass
class Verdict:
    """`compared` counts the output tensors that agreed, and `mismatch` describes the first that did not."""

    fired: Counter[str] = field(default_factory=Counter)
    compared: int = 0
    engines: int = 0
    mismatch: str | None = None


@dataclass(frozen=True)
class Property:
    recipe: Recipe
    check: Callable[[GraphCase], Verdict]
    # TensorFlow reads TF_ENABLE_ONEDNN_OPTS once, so this takes a process of its own.
    needs_onednn: bool = False


def tolerance_after(report: Report) -> Tolerance | None:
    """Exact, unless weights changed or a folded op is one whose last place is TensorFlow's to choose."""
    may_round = not _ROUNDING_RULES.isdisjoint(report.fired) or (
        report.fired["fold_constant"] and not approximate_ops.isdisjoint(report.ops_before - report.ops_after)
    )
    return None if may_round else Tolerance(0)


def check_in_session(graph: GraphCase, pipeline: str = "default", with_grappler: bool = False) -> Verdict:
    model = graph.load()
    report = Pipeline.parse(pipeline).run(model)
    verdict, original = Verdict(report.fired), graph.load()
    expected, results = _run(original, graph), _run(model, graph, with_grappler)
    tolerance = None if with_grappler else tolerance_after(report)
    _judge(verdict, graph, expected, results, tolerance, same_errors=not with_grappler)
    if verdict.mismatch and with_grappler:
        # Grappler has faults of its own. The rewritten graph may share those of the original.
        verdict.mismatch = (
            _judge(Verdict(), graph, _run(original, graph, True), results, tolerance).mismatch
            and verdict.mismatch
        )
    return verdict


def check_as_saved_model(graph: GraphCase, with_grappler: bool = False) -> Verdict:
    """Exported as TensorFlow 2 does, optimized, saved, and loaded by TensorFlow."""
    if graph.load().graph.find("VariableV2", "Switch"):
        return check_in_session(graph, with_grappler=with_grappler)
    with tempfile.TemporaryDirectory(prefix="graphpass-") as scratch:
        source, result = Path(scratch, "source"), Path(scratch, "result")
        _export(graph, source)
        model = formats.load(source)
        verdict = Verdict(Pipeline("default").run(model).fired)
        model.save(result)
        results = _call_saved(result, graph, with_grappler)
        _judge(verdict, graph, _call_saved(source, graph, False), results, None, not with_grappler)
        if verdict.mismatch and with_grappler:
            verdict.mismatch = (
                _judge(Verdict(), graph, _call_saved(source, graph, True), results, None).mismatch
                and verdict.mismatch
            )
    return verdict


def check_through_engines(graph: GraphCase, precision: str, on_gpu: bool = False) -> Verdict:
    """Converted for the first inputs' shapes and served, by the network interpreter or by a GPU."""
    model, feeds = graph.load(), graph.feeds[0]
    expected = fetch(graph.load(), feeds, graph.outputs)
    if isinstance(expected, Rejected) or (
        precision == "fp16" and _largest(graph, feeds) > _LARGEST_HALF / 16
    ):
        return Verdict()
    signature = model.signatures[DEFAULT_KEY]
    report = passes.trt.convert(model, precision=precision, min_segment_size=1)
    verdict = Verdict(report.pipeline.fired)
    if not report.engines:
        return verdict
    served = passes.trt.load(model, strict=True, backend=None if on_gpu else InterpreterBackend())
    result: Result
    try:
        outputs = served.signatures[DEFAULT_KEY](
            **{key: feeds[name] for key, name in signature.inputs.items()}
        )
        result = {name: as_array(outputs[key]) for key, name in signature.outputs.items()}
    except (GraphpassError, tf.errors.OpError) as error:
        result = Rejected(str(error)[:300])
    verdict.engines = len(report.engines)
    tolerance = Tolerance(ENGINE_TOLERANCES[precision])
    return _judge(verdict, graph, [expected], [result], tolerance, epsilon=_ENGINE_EPSILON[precision])


def _engine_property(precision: str, on_gpu: bool) -> Property:
    recipe = dataclasses.replace(_ORDINARY, dtypes=_ENGINE_DTYPES, smooth=precision == "fp16")
    return Property(recipe, lambda graph: check_through_engines(graph, precision, on_gpu))


PROPERTIES = {
    "plain": Property(Recipe(), check_in_session),
    "plain-saved": Property(Recipe(), check_as_saved_model),
    "stock": Property(_ORDINARY, lambda graph: check_in_session(graph, with_grappler=True), True),
    "stock-saved": Property(_ORDINARY, lambda graph: check_as_saved_model(graph, True), True),
    **{f"interpreter-{each}": _engine_property(each, False) for each in _ENGINE_EPSILON},
    **{f"gpu-{each}": _engine_property(each, True) for each in _ENGINE_EPSILON},
}


def _attempt(call: Callable[[], Mapping[str, Any]]) -> Result:
    try:
        return {name: as_array(value) for name, value in call().items()}
    except tf.errors.OpError as error:
        return Rejected(" ".join(error.message.partition("Original stack")[0].split())[-300:])


def _run(model: Model, graph: GraphCase, with_grappler: bool = False) -> list[Result]:
    fetches = {name: name for name in graph.outputs}
    with loaded_session(model, None, with_grappler) as session:
        return [_attempt(lambda: session.run(fetches, feeds)) for feeds in graph.feeds]  # noqa: B023


def _key(tensor_name: str) -> str:
    return tensor_name.replace("/", "_").replace(":", "_")


def _export(graph: GraphCase, folder: Path) -> None:
    graph_def = tf.compat.v1.GraphDef.FromString(graph.graph_def)
    module = tf.Module()
    module.stored = {f"{name}:0": tf.Variable(value) for name, value in graph.variables.items()}
    specs = {
        f"{node.name}:0": tf.TensorSpec(
            node.attr["shape"].shape, node.attr["dtype"].type, _key(f"{node.name}:0")
        )
        for node in graph_def.node
        if node.op == "Placeholder"
    }

    def function(*inputs: Any) -> dict[str, Any]:
        handles = {name: tf.identity(variable.handle) for name, variable in module.stored.items()}
        outputs = tf.import_graph_def(graph_def, dict(zip(specs, inputs)) | handles, list(graph.outputs))
        return dict(zip(map(_key, graph.outputs), outputs))

    module.serve = tf.function(function, list(specs.values()), autograph=False)
    tf.saved_model.save(module, str(folder), module.serve)


def _call_saved(folder: Path, graph: GraphCase, with_grappler: bool) -> list[Result]:
    with contextlib.ExitStack() as stack:
        session = stack.enter_context(loaded_session(model := formats.load(folder), folder, with_grappler))
        signature = model.signatures[DEFAULT_KEY]
        fetches = {name: signature.outputs[_key(name)] for name in graph.outputs}
        calls = [{signature.inputs[_key(name)]: x for name, x in feeds.items()} for feeds in graph.feeds]
        return [_attempt(lambda: session.run(fetches, feeds)) for feeds in calls]  # noqa: B023


def _judge(
    verdict: Verdict,
    graph: GraphCase,
    expected: Sequence[Result],
    results: Sequence[Result],
    tolerance: Tolerance | None,
    same_errors: bool = False,
    epsilon: float = 0.0,
) -> Verdict:
    for feeds, want, got in zip(graph.feeds, expected, results):
        if isinstance(want, Rejected):
            if same_errors and not isinstance(got, Rejected):
                verdict.mismatch = f"it accepts inputs that the original rejects ({want.reason})"
        elif isinstance(got, Rejected):
            verdict.mismatch = f"it fails where the original does not: {got.reason}"
        else:
            for name, array in want.items():
                problem = difference(array, got[name], tolerance)
                if problem and tolerance != Tolerance(0) and array.dtype.kind == "f":
                    ulp = max(epsilon, float(np.finfo(array.dtype).eps)) * _largest(graph, feeds)
                    problem = difference(array, got[name], Tolerance(0, _ULPS * ulp)) and problem
                if problem:
                    verdict.mismatch = f"the output {name!r} {problem}"
                    break
                verdict.compared += 1
        if verdict.mismatch:
            break
    return verdict


def _largest(graph: GraphCase, feeds: Mapping[str, Array]) -> float:
    """The largest finite magnitude among the floats that the original computes outside its control flow."""
    model = graph.load()
    nodes = [node for node in model.graph if not (guard_of(node).conditional or guard_of(node).frames)]
    names = [value.name for node in nodes for value in node.outputs if value.dtype.is_floating and value.uses]
    arrays = fetch(model, feeds, [*names, *graph.outputs])
    if isinstance(arrays, Rejected):
        return 0.0
    floats = [array for array in arrays.values() if array.dtype.kind == "f"]
    return max((float(np.abs(array[np.isfinite(array)]).max(initial=0)) for array in floats), default=0.0)
