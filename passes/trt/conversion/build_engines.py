"""The passes that turn segments into engines, or only try to."""

import time
from dataclasses import dataclass, replace
from typing import Any

from bindings import tensorrt
from passes.ir import FunctionRef, GraphpassError, Model
from passes.manager import Context, Pipeline, register_pass
from passes.trt.conversion.report import (
    ConversionSection,
    EngineReport,
    by_reason,
    describe_engine,
    describe_kept,
    describe_profile,
)
from passes.trt.engines.build import BuildFailure, build_network, build_plan
from passes.trt.engines.node import write_engine
from passes.trt.engines.settings import EngineSettings, Profile
from passes.trt.engines.shape_ranges import Profiles, engine_profiles, parse_scenarios
from passes.trt.precision import markers
from passes.trt.precision.choices import Choices, choices_of
from passes.trt.segmentation.digest import segment_digest
from passes.trt.segmentation.search import native_nodes
from passes.trt.segmentation.segments import SEGMENT_ATTR, Segment, segments, shares, why_native

_FIRST_USE = "built on first use"
_EARLIER = ("outline-segments", "choose-precision")


@dataclass
class Converted:
    """A segment that converts, with what its engine is made of."""

    segment: Segment
    settings: EngineSettings
    plans: list[tuple[Profile, Any]]
    report: EngineReport


@register_pass("build-engines", after=_EARLIER)
@dataclass(frozen=True)
class BuildEngines:
    """Build the plans of each segment, and store them with its call. One that fails to build stays native.

    `shapes` are written as for `--shape`. `fusions` is the pipeline that runs on a private copy of each
    segment. The engines share `workspace-bytes` evenly. `require-full` makes any op that stays native an
    error. `dry-run` builds nothing: it reports the engines, and dissolves the segments.

    Example: `build-engines{shapes=["x=1x64","x=8x64"]}` gives each segment two static plans.
    """

    shapes: tuple[str, ...] = ()
    fusions: str = "engine"
    workspace_bytes: int | None = None
    tf32: bool = True
    require_full: bool = False
    dry_run: bool = False

    def run(self, model: Model, context: Context) -> None:
        for engine in self.convert_segments(model, context):
            if self.dry_run:
                engine.segment.dissolve()
                continue
            name_after_digest(engine)
            call = engine.segment.call
            call.remove_attr(SEGMENT_ATTR)
            write_engine(call, engine.settings, engine.plans, tensorrt.version())

    def convert_segments(self, model: Model, context: Context, profiles: bool = True) -> list[Converted]:
        """Fills in the report. Without `profiles`, the segments are converted but not built."""
        if self.workspace_bytes is not None and self.workspace_bytes < 0:
            raise GraphpassError(f"the workspace cannot be {self.workspace_bytes} bytes")
        if not self.tf32 and tensorrt.may_insist_on_tf32():
            context.note("TensorRT-RTX may use TF32 although it is turned off, as 1.4 does on an H200")
        section = context.section(ConversionSection)
        self._report_native(model, section)
        found, share_of = segments(model), shares(model)
        wanted = engine_profiles(
            model, parse_scenarios(model, self.shapes), [each.call.inputs for each in found]
        )
        workspace = None if self.workspace_bytes is None else self.workspace_bytes // max(len(found), 1)
        common = EngineSettings(
            workspace_bytes=workspace, tf32=self.tf32, pipeline=str(Pipeline(self.fusions))
        )
        asks_for_int8 = any(segment.precision == "int8" for segment in found)
        reports = [describe_engine(segment, share_of[segment.call]) for segment in found]
        converted: list[Converted] = []
        for number, (segment, ranges, report) in enumerate(zip(found, wanted, reports), 1):
            context.progress(f"building engine {number} of {len(found)} ({len(report.nodes)} nodes)")
            report.name = f"graphpass_engine_{len(converted)}"
            engine = Converted(segment, common, [], report)
            try:
                self._build_as_chosen(engine, ranges if profiles else Profiles((), False), context)
                converted.append(engine)
            except BuildFailure as failure:
                segment.dissolve(f"its engine failed to build: {failure}")
        self._report_native(model, section)
        section.engines += [engine.report for engine in converted]
        if asks_for_int8 and not any(engine.report.int8_nodes for engine in converted):
            context.note("no layer is INT8")
        return converted

    def _report_native(self, model: Model, section: ConversionSection) -> None:
        section.unconverted = by_reason(why_native(model, native_nodes(model)))
        if self.require_full and section.unconverted:
            lines = [
                f"  {each.op} ({len(each.nodes)}, such as {each.nodes[0]!r}): {each.reason}"
                for each in section.unconverted
            ]
            raise GraphpassError(
                "\n".join(["full conversion was required, but these ops stay native:", *lines])
            )

    def _build_as_chosen(self, engine: Converted, wanted: Profiles, context: Context) -> None:
        """An engine that fails to build in INT8 is still worth having in FP16."""
        choices, report = choices_of(engine.segment), engine.report
        try:
            self._build(engine, choices, wanted, context)
        except BuildFailure as failure:
            if not choices.limits:
                raise
            choices.give_up_int8(f"its engine failed to build in INT8: {failure}")
            self._build(engine, choices, wanted, context)
        report.precision, report.workspace_bytes = engine.settings.precision, engine.settings.workspace_bytes
        report.int8_nodes, report.kept = list(choices.limits), describe_kept(choices.kept)

    def _build(self, engine: Converted, choices: Choices, wanted: Profiles, context: Context) -> None:
        start, function = time.perf_counter(), engine.segment.function
        settings = engine.settings = replace(
            engine.settings,
            precision="fp16" if choices.precision == "int8" and not choices.limits else choices.precision,
            fp32_nodes=tuple(name for name, (precision, _) in choices.kept.items() if precision == "fp32"),
            ranges=tuple(choices.limits.items()),
        )
        profiles, first_use = wanted.profiles, _FIRST_USE
        try:
            if not self.dry_run:
                engine.plans = [(each, build_plan(function, settings, each, context)) for each in profiles]
        except BuildFailure as failure:
            # A guessed batch may be one that the model cannot take.
            if not wanted.is_guess or settings.ranges:
                raise
            profiles, first_use = (), f"{_FIRST_USE}, as the default profile failed: {failure}"
        if not engine.plans:
            build_network(function, settings, profiles[0] if profiles else None, context)
        engine.report.shapes = [describe_profile(each, wanted.is_guess) for each in profiles] or [first_use]
        engine.report.plan_bytes = sum(memoryview(plan).nbytes for _, plan in engine.plans)
        engine.report.build_seconds = time.perf_counter() - start


def name_after_digest(engine: Converted) -> None:
    """TensorFlow refuses to import two graphs that have different functions of one name."""
    call, function = engine.segment.call, engine.segment.function
    name = f"{engine.report.name}_{segment_digest(function)[:8]}"
    while name in function.model.functions:
        name += "0"
    function.model.rename_function(function, name)
    call.set_attr("f", FunctionRef(name))
    if not call.is_pinned:
        call.graph.rename(call, call.graph.unique_name(name))
    engine.report.name = name


@register_pass("simulate-int8", after=_EARLIER)
def simulate_int8(model: Model, context: Context, *, require_full: bool = False) -> None:
    """In place of `build-engines`, make plain TensorFlow round as the INT8 engines would.

    Example: `MatMul(x, w)` becomes `MatMul(QuantizeAndDequantizeV2(x), w2)`, with `w2` on INT8's levels.
    """
    for engine in BuildEngines(require_full=require_full, dry_run=True).convert_segments(model, context):
        markers.simulate_int8(engine.segment.function, dict(engine.settings.ranges))
        engine.segment.dissolve()
