"""Checking that a generated graph keeps its results, in each of the ways that users run a model."""

import dataclasses
import functools
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np

import passes.trt
from passes import formats
from passes.execute.loader import as_array, loaded_session
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import Array, GraphpassError, Model
from passes.ir.copying import copy_model
from passes.ir.guards import guard_of
from passes.manager import Pipeline, Report
from passes.ops.registry import approximate_ops
from passes.testing.backend import InterpreterBackend
from passes.testing.case import GraphCase
from passes.testing.generate.draft import tf
from passes.testing.generate.recipe import Recipe
from passes.trt.engines.shape_ranges import DEFAULT_BATCH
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

# Runs a model on the graph's inputs, with Grappler on or off.
_Run = Callable[[bool], list[Result]]


@dataclass
class Verdict:
    """`compared` counts the output tensors that agreed, and `mismatch` describes the first that did not."""

    fired: Counter[str] = field(default_factory=Counter)
    compared: int = 0
    engines: int = 0
    mismatch: str | None = None
    # Grappler changes the original's results too, so nothing can be told about the rewritten graph.
    was_wrong_before: bool = False


@dataclass(frozen=True)
class Property:
    recipe: Recipe
    check: Callable[[GraphCase], Verdict]
    # TensorFlow reads TF_ENABLE_ONEDNN_OPTS once, so this takes a process of its own.
    needs_onednn: bool = False


def tolerance_after(report: Report) -> Tolerance | None:
    """Exact, unless weights changed or a folded op is one whose last place is TensorFlow's to choose."""
    fired = report.fired
    may_round = not _ROUNDING_RULES.isdisjoint(fired) or (
        fired["fold_constant"] and not approximate_ops.isdisjoint(report.ops_before - report.ops_after)
    )
    return None if may_round else Tolerance(0)


def check_in_session(graph: GraphCase, pipeline: str = "default", with_grappler: bool = False) -> Verdict:
    original = graph.load()
    model = copy_model(original)
    report = Pipeline.parse(pipeline).run(model)
    run = functools.partial(_run, graph, key=lambda name: name.removesuffix(":0"))
    runs = functools.partial(run, original, None), functools.partial(run, model, None)
    return _compare(graph, report, *runs, with_grappler)


def check_as_saved_model(graph: GraphCase, with_grappler: bool = False) -> Verdict:
    """Exported as TensorFlow 2 does, optimized, saved and loaded again."""
    if graph.load().graph.find("VariableV2", "Switch"):
        # A tf.function holds neither reference variables nor TensorFlow 1 control flow.
        return check_in_session(graph, with_grappler=with_grappler)

    def run(folder: Path, with_grappler: bool) -> list[Result]:
        # TensorFlow's loader leaves Grappler on inside calls, whatever the Session says.
        return _run(graph, formats.load(folder), folder if with_grappler else None, with_grappler, _key)

    with tempfile.TemporaryDirectory(prefix="graphpass-") as scratch:
        source, result = Path(scratch, "source"), Path(scratch, "result")
        _export(graph, source)
        model = formats.load(source)
        report = Pipeline("default").run(model)
        model.save(result)
        return _compare(
            graph, report, functools.partial(run, source), functools.partial(run, result), with_grappler
        )


def _compare(
    graph: GraphCase, report: Report, original: _Run, rewritten: _Run, with_grappler: bool
) -> Verdict:
    expected, tolerance = original(False), None if with_grappler else tolerance_after(report)
    verdict = _judge(
        Verdict(report.fired), graph, expected, rewritten(with_grappler), tolerance, not with_grappler
    )
    if (
        verdict.mismatch
        and with_grappler
        and _judge(Verdict(), graph, expected, original(True), None).mismatch
    ):
        return Verdict(report.fired, was_wrong_before=True)
    return verdict


def check_through_engines(
    graph: GraphCase, precision: str, on_gpu: bool = False, fusions: str = "engine"
) -> Verdict:
    """Converted with no shapes and served, by the network interpreter or by a GPU."""
    model = graph.load()
    original = functools.partial(_run, graph, graph.load(), None, key=lambda name: name.removesuffix(":0"))
    expected = original(False)
    if isinstance(expected[0], Rejected) or (
        precision == "fp16" and max(_largest(graph, feeds) for feeds in graph.feeds) > _LARGEST_HALF / 16
    ):
        return Verdict()
    signature = model.signatures[DEFAULT_KEY]
    report = passes.trt.convert(model, precision=cast(Any, precision), min_segment_size=1, fusions=fusions)
    verdict = Verdict(report.pipeline.fired)
    if not report.engines:
        return verdict
    served = passes.trt.load(model, strict=True, backend=None if on_gpu else InterpreterBackend())
    call = served.signatures[DEFAULT_KEY]

    def serve(feeds: Mapping[str, Array]) -> Result:
        try:
            outputs = call(**{key: feeds[name] for key, name in signature.inputs.items()})
        except (GraphpassError, tf.errors.OpError) as error:
            return Rejected(str(error)[:300])
        return {name: as_array(outputs[key]) for key, name in signature.outputs.items()}

    verdict.engines = len(report.engines)
    tolerance = Tolerance(ENGINE_TOLERANCES[precision])
    _judge(
        verdict, graph, expected, [*map(serve, graph.feeds)], tolerance, epsilon=_ENGINE_EPSILON[precision]
    )
    # Only what is left to TensorFlow goes through Grappler, so nothing else is excused by its faults.
    has_tensorflow = call.needs_tensorflow or "failed in TensorFlow" in (verdict.mismatch or "")
    if (
        verdict.mismatch
        and has_tensorflow
        and _judge(Verdict(), graph, expected, original(True), None).mismatch
    ):
        return Verdict(verdict.fired, was_wrong_before=True)
    return verdict


def _engine_property(precision: str, on_gpu: bool) -> Property:
    # A plan has other kernels for the usual size of its range than for the rest.
    batches = 2, DEFAULT_BATCH[1]
    recipe = dataclasses.replace(
        _ORDINARY, dtypes=_ENGINE_DTYPES, smooth=precision == "fp16", batch_sizes=batches
    )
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


def _run(
    graph: GraphCase, model: Model, folder: Path | None, with_grappler: bool, key: Callable[[str], str]
) -> list[Result]:
    """`key` gives the signature's key for each of the generated graph's tensors."""
    signature = model.signatures[DEFAULT_KEY]
    fetches = {name: signature.outputs[key(name)] for name in graph.outputs}
    calls = [{signature.inputs[key(name)]: array for name, array in feeds.items()} for feeds in graph.feeds]
    with loaded_session(model, folder, with_grappler) as session:
        return [_attempt(functools.partial(session.run, fetches, feeds)) for feeds in calls]


def _key(tensor_name: str) -> str:
    return tensor_name.replace("/", "_").replace(":", "_")


def _export(graph: GraphCase, folder: Path) -> None:
    graph_def = tf.compat.v1.GraphDef.FromString(graph.graph_def)
    module = tf.Module()
    module.stored = {f"{name}:0": tf.Variable(value) for name, value in graph.variables.items()}
    specs = {}
    for node in [node for node in graph_def.node if node.op == "Placeholder"]:
        dtype = node.attr["dtype"].type
        specs[f"{node.name}/fed:0"] = tf.TensorSpec(node.attr["shape"].shape, dtype, _key(f"{node.name}:0"))
        # Importing replaces a tensor, but not the control edges from its node.
        graph_def.node.add(name=f"{node.name}/fed", op="Placeholder", attr=node.attr)
        node.CopyFrom(
            type(node)(name=node.name, op="Identity", input=[f"{node.name}/fed"], attr={"T": {"type": dtype}})
        )

    def function(*inputs: Any) -> dict[str, Any]:
        handles = {name: tf.identity(variable.handle) for name, variable in module.stored.items()}
        outputs = tf.import_graph_def(graph_def, dict(zip(specs, inputs)) | handles, list(graph.outputs))
        return dict(zip(map(_key, graph.outputs), outputs))

    module.serve = tf.function(function, list(specs.values()), autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), module.serve, options)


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
