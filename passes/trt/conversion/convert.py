"""Converting a model: optimize it, segment it, build each segment, and put the engines in."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from bindings import tensorrt, tensorrt_int8
from passes.ir import Function, Graph, GraphpassError, Model, Node, Value
from passes.ir.collector import collector_paused
from passes.manager import Hook, Pipeline
from passes.ops.tftrt import uses_tftrt
from passes.trt.conversion.report import (
    ConversionReport,
    EngineReport,
    by_reason,
    describe_engine,
    describe_profile,
)
from passes.trt.engines.build import BuildFailure, build_network, build_plan
from passes.trt.engines.node import dissolve_engines, write_engine
from passes.trt.engines.settings import PRECISIONS, EngineSettings, Profile
from passes.trt.engines.shape_ranges import Profiles, declare_ranks, engine_profiles, read_scenarios
from passes.trt.precision.choices import Choices, choose
from passes.trt.precision.markers import simulate_int8
from passes.trt.precision.request import CalibrationRequest, Samples, TableSource
from passes.trt.segmentation.digest import segment_digest
from passes.trt.segmentation.flops import flop_count
from passes.trt.segmentation.outlining import Segment, extract_function, substitute
from passes.trt.segmentation.search import survey
from passes.trt.segmentation.support import SupportChecker
from passes.trt.tftrt import emit as tftrt

_FIRST_USE = "built on first use"


def convert(
    model: Model,
    *,
    precision: str = "fp32",
    shapes: Mapping[str, Sequence[Any]] | None = None,
    samples: Samples | None = None,
    calibration: str | None = None,
    percentile: float | None = None,
    table: TableSource | None = None,
    simulate: bool = False,
    min_segment_size: int = 3,
    exclude_ops: Collection[str] = (),
    exclude_nodes: Collection[str] = (),
    workspace_bytes: int | None = None,
    tf32: bool = True,
    require_full: bool = False,
    dry_run: bool = False,
    emit: str = "engines",
    pipeline: str | Pipeline = "default",
    hooks: Sequence[Hook] = (),
    progress: Callable[[str], None] = lambda message: None,
) -> ConversionReport:
    """Run `pipeline` on the model, then replace what TensorRT can compute with engines, in place.

    `shapes` lists for each input the shapes to build for: a shape gives a static engine, and
    `(min, opt, max)` one for that range. `exclude_nodes` takes shell patterns. `workspace_bytes` is shared
    among the engines. `require_full` makes any op left to TensorFlow an error. `dry_run` stops before
    building, so the model is optimized but gets no engines. `emit="tftrt"` writes TRTEngineOp nodes, whose
    engines TF-TRT builds on first use.

    `samples` is a folder of .npz files or an iterable of batches, read once. They show which layers would
    overflow 16 bits, and give INT8 its ranges by the `calibration` "max", "percentile" (the default, at
    `percentile` 99.99) or "entropy". The report's `table` can be saved, and given in their place. With
    `simulate`, the model gets no engines but rounds its products' operands to INT8 in plain TensorFlow.
    """
    precision = precision.lower()
    if precision not in PRECISIONS:
        raise GraphpassError(f"the precision must be one of {', '.join(PRECISIONS)}, not {precision!r}")
    for_tftrt = tftrt.is_asked_for(emit, precision)
    _check_options(precision, for_tftrt, simulate, samples is not None or table is not None, workspace_bytes)
    exclude_ops, exclude_nodes = ([x] if isinstance(x, str) else x for x in (exclude_ops, exclude_nodes))
    request = CalibrationRequest(model, precision, samples, table, calibration, percentile)
    version = tensorrt.version()
    scenarios = read_scenarios(model, shapes or {})
    declare_ranks(model, scenarios)
    dissolve_engines(model)
    report = ConversionReport(_preparation(model, pipeline).run(model, hooks=hooks), version)
    report.notes += _idle_exclusions(model, exclude_ops, exclude_nodes)
    if not tf32 and tensorrt.may_insist_on_tf32():
        report.notes.append("TensorRT-RTX may use TF32 although it is turned off, as 1.4 does on an H200")
    report.table = request.table(progress)

    progress("segmenting")
    with collector_paused():
        checker = SupportChecker(exclude_ops, exclude_nodes, tftrt.require_convertible if for_tftrt else None)
        found = survey(model, checker, 1 if require_full else min_segment_size)
        all_profiles = engine_profiles(model, scenarios, [segment.inputs for segment in found.segments])
        work = [sum(map(flop_count, segment.nodes)) for segment in found.segments]
        total_work = sum(work) + sum(flop_count(node) for node in found.native if not node.callees)
    if require_full:
        _require_nothing_native(found.native)

    share = None if workspace_bytes is None else workspace_bytes // max(len(found.segments), 1)
    common, builds = EngineSettings(precision, share, tf32), not (dry_run or simulate)
    refusal = (lambda kind: None) if simulate else tensorrt_int8.refusal
    built: list[tuple[Segment, Function, EngineSettings, list[tuple[Profile, Any]]]] = []
    for index, (segment, profiles) in enumerate(zip(found.segments, all_profiles)):
        progress(f"building engine {index + 1} of {len(found.segments)} ({len(segment.nodes)} nodes)")
        function = extract_function(segment, f"graphpass_engine_{len(built)}")
        _add_digest_to_name(function)
        engine = describe_engine(segment, function, precision, work[index] / max(total_work, 1))
        choices = choose(segment.nodes, precision, report.table, refusal)
        wanted = Profiles((), False) if for_tftrt else profiles
        try:
            settings, plans = _build_as_chosen(function, common, choices, wanted, engine, not builds)
        except BuildFailure as failure:
            model.remove_function(function.name)
            found.native.update(dict.fromkeys(segment.nodes, f"its engine failed to build: {failure}"))
        else:
            built.append((segment, function, settings, plans))
            report.engines.append(engine)
    if require_full:
        _require_nothing_native(found.native)
    report.unconverted = by_reason(found.native)
    if precision == "int8" and not any(engine.int8_nodes for engine in report.engines):
        report.notes.append("no layer is INT8")

    renamed: dict[Value, Value] = {}
    limits: dict[Graph, dict[str, float]] = {}
    for (segment, function, settings, plans), engine in zip(built, report.engines):
        if not builds:
            model.remove_function(function.name)
            limits.setdefault(segment.nodes[0].graph, {}).update(settings.ranges)
        elif for_tftrt:
            engine.name = tftrt.write_tftrt_node(substitute(segment, function, renamed), settings)
        else:
            write_engine(substitute(segment, function, renamed), settings, plans, version)
    for graph in limits if simulate else ():
        simulate_int8(graph, limits[graph])
    return report


def _check_options(
    precision: str, for_tftrt: bool, simulate: bool, calibrates: bool, workspace_bytes: int | None
) -> None:
    if simulate and precision != "int8":
        raise GraphpassError(f"only the precision int8 can be simulated, not {precision}")
    if for_tftrt and (simulate or calibrates):
        raise GraphpassError(
            "TF-TRT chooses its own precisions: it takes no samples or table, and no simulation"
        )
    if workspace_bytes is not None and workspace_bytes < 0:
        raise GraphpassError(f"the workspace cannot be {workspace_bytes} bytes")


def _add_digest_to_name(function: Function) -> None:
    """TensorFlow refuses to import two graphs that have different functions of one name."""
    functions, name = function.model.functions, f"{function.name}_{segment_digest(function)[:8]}"
    if name not in functions:
        functions[name] = functions.pop(function.name)
        function.name = name


def _idle_exclusions(model: Model, ops: Collection[str], patterns: Collection[str]) -> list[str]:
    """A mistyped name, or one that the pipeline has folded away, must not pass in silence."""
    nodes = [node for graph in model.graphs for node in graph] if ops or patterns else []
    present = {node.op for node in nodes}
    idle = [op for op in ops if op not in present]
    idle += [each for each in patterns if not any(fnmatchcase(node.name, each) for node in nodes)]
    return [f"excluding {name!r} has no effect: nothing in the optimized model matches it" for name in idle]


def _preparation(model: Model, pipeline: str | Pipeline) -> Pipeline:
    from passes.tpu_partition import uses_tpu

    steps = ["restore-tftrt"] if uses_tftrt(model) else []
    steps += ["lower-tpu"] if uses_tpu(model) else []
    return Pipeline.parse(",".join(filter(None, [*steps, str(pipeline)])))


def _build_as_chosen(
    function: Function,
    common: EngineSettings,
    choices: Choices,
    wanted: Profiles,
    engine: EngineReport,
    dry_run: bool,
) -> tuple[EngineSettings, list[tuple[Profile, Any]]]:
    """An engine that fails to build in INT8 is still worth having in FP16."""
    try:
        plans = _build(function, settings := choices.applied_to(common), wanted, engine, dry_run)
    except BuildFailure as failure:
        if not choices.limits:
            raise
        choices.give_up_int8(f"its engine failed to build in INT8: {failure}")
        plans = _build(function, settings := choices.applied_to(common), wanted, engine, dry_run)
    engine.precision, engine.workspace_bytes = settings.precision, settings.workspace_bytes
    engine.int8_nodes, engine.kept = [name for name, _ in settings.ranges], choices.described()
    return settings, plans


def _build(
    function: Function, settings: EngineSettings, wanted: Profiles, engine: EngineReport, dry_run: bool
) -> list[tuple[Profile, Any]]:
    """The plans for an engine, which its report is told about."""
    start = time.perf_counter()
    profiles, plans, first_use = wanted.profiles, [], _FIRST_USE
    try:
        plans = (
            [] if dry_run else [(profile, build_plan(function, settings, profile)) for profile in profiles]
        )
    except BuildFailure as failure:
        # A guessed batch may be one that the model cannot take.
        if not wanted.is_guess or settings.ranges:
            raise
        profiles, first_use = (), f"{_FIRST_USE}, as the default profile failed: {failure}"
    if not plans:
        build_network(function, settings, profiles[0] if profiles else None)
    engine.shapes = [describe_profile(profile, wanted.is_guess) for profile in profiles] or [first_use]
    engine.plan_bytes = sum(memoryview(plan).nbytes for _, plan in plans)
    engine.build_seconds = time.perf_counter() - start
    return plans


def _require_nothing_native(native: Mapping[Node, str]) -> None:
    if native:
        lines = [
            f"  {each.op} ({len(each.nodes)}, such as {each.nodes[0]!r}): {each.reason}"
            for each in by_reason(native)
        ]
        raise GraphpassError("\n".join(["full conversion was required, but these ops stay native:", *lines]))
