"""The passes that turn segments into engines, or only try to."""

from dataclasses import dataclass
from typing import Literal

from bindings import cuda, tensorrt
from passes.ir import FunctionRef, GraphpassError, Model, Node
from passes.ir.library import SEGMENT_ATTR
from passes.manager import Context, Pipeline, register_pass
from passes.trt.conversion.advice import blame_unranked_inputs, next_step
from passes.trt.conversion.planning import Converted, Planner
from passes.trt.conversion.report import (
    ConversionSection,
    by_reason,
    describe_engine,
    describe_kept,
    describe_profile,
)
from passes.trt.engines.node import EngineNode, Plan, attach_plan, write_engine
from passes.trt.engines.settings import EngineSettings
from passes.trt.engines.shape_ranges import parse_scenarios
from passes.trt.precision import markers
from passes.trt.segmentation.digest import segment_digest
from passes.trt.segmentation.search import is_native_work, running_nodes
from passes.trt.segmentation.segments import Segment, segments, shares, why_native

_EARLIER = ("outline-segments", "choose-precision")


@register_pass("build-engines", after=_EARLIER)
@dataclass(frozen=True)
class BuildEngines:
    """Build the plans of each segment, and store them with its call.

    Where a segment fails to build, the ops at fault stay native. `shapes` are written as for `--shape`.
    `fusions` is the pipeline that runs on a private copy of each
    segment. The engines share `workspace-bytes` evenly. `require-full` makes any op that stays native an
    error. `dry-run` builds nothing: it reports the engines, and dissolves the segments. TensorRT-RTX builds
    for the `target` `ampere`, which is compute capability 8.0 and later, or for `turing` alone.

    Example: `build-engines{shapes=["x=1x64","x=8x64"]}` gives each segment two static plans.
    """

    shapes: tuple[str, ...] = ()
    fusions: str = "engine"
    workspace_bytes: int | None = None
    tf32: bool = True
    require_full: bool = False
    dry_run: bool = False
    target: Literal["ampere", "turing"] = "ampere"

    def run(self, model: Model, context: Context) -> None:
        attached: dict[int, list[Plan]] = {}
        for engine in self.convert_segments(model, context, builds=not self.dry_run):
            if self.dry_run:
                engine.segment.dissolve()
                continue
            call, function, plans = engine.segment.call, engine.segment.function, []
            for number, built in enumerate(engine.plans):
                if id(built) not in attached:
                    file = f"{function.name}_{number}.plan"
                    attached[id(built)] = attach_plan(
                        model, file, built.profiles, built.buffer, tensorrt.version()
                    )
                plans += [plan for plan in attached[id(built)] if plan.profile in engine.wanted.profiles]
            call.remove_attr(SEGMENT_ATTR)
            write_engine(
                EngineNode(
                    call, function, engine.settings, plans, engine.wanted.is_guess, engine.wanted.limits
                )
            )

    def convert_segments(self, model: Model, context: Context, builds: bool) -> list[Converted]:
        """Names each segment that converts as its engine, and fills in the report."""
        if self.workspace_bytes is not None and self.workspace_bytes < 0:
            raise GraphpassError(f"the workspace cannot be {self.workspace_bytes} bytes")
        if not self.tf32 and tensorrt.may_insist_on_tf32():
            context.note("TensorRT-RTX may use TF32 although it is turned off, as 1.4 does on an H200")
        section, found = context.section(ConversionSection), segments(model)
        self._report_native(model, section)
        asks_for_int8 = any(segment.precision == "int8" for segment in found)
        workspace = None if self.workspace_bytes is None else self.workspace_bytes // max(len(found), 1)
        common = EngineSettings(
            workspace_bytes=workspace,
            tf32=self.tf32,
            pipeline=str(Pipeline.built_in(self.fusions)),
            target=self._target(found),
        )
        converted = Planner(model, parse_scenarios(model, self.shapes), common, builds, context).convert(
            found
        )
        native = self._report_native(model, section)

        share_of, counted = shares(model), set[int]()
        for number, engine in enumerate(converted):
            _name_after_digest(engine.segment, number)
        for engine in converted:
            report = describe_engine(engine.segment, engine.settings, share_of[engine.segment.call])
            report.shapes = [
                describe_profile(each, engine.wanted.is_guess) for each in engine.wanted.profiles
            ]
            if not report.shapes:
                report.shapes = [f"built on first use, as {engine.why_no_plan}"]
                if self.shapes:
                    context.note(f"{report.name} has no plan for the given shapes, as {engine.why_no_plan}")
            report.kept, report.build_seconds = describe_kept(engine.choices.kept), engine.seconds
            report.plan_bytes = sum(
                memoryview(each.buffer).nbytes for each in engine.plans if id(each) not in counted
            )
            counted.update(map(id, engine.plans))
            section.engines.append(report)
        if asks_for_int8 and not any(engine.settings.ranges for engine in converted):
            context.note("no layer is INT8")
        section.next_step = section.next_step or next_step(model, section, native)
        return converted

    def _target(self, found: list[Segment]) -> str:
        if self.target == tensorrt.TURING and any(segment.precision == "bf16" for segment in found):
            raise GraphpassError("Turing has no bfloat16: choose fp16 or fp32")
        if not tensorrt.plans_are_gpu_specific():
            return tensorrt.TURING if self.target == tensorrt.TURING else ""
        if self.target == tensorrt.TURING:
            raise GraphpassError("only TensorRT-RTX takes a target: TensorRT builds for the GPU that is here")
        return tensorrt.target_of(cuda.device(cuda.current_ordinal())) if found else ""

    def _report_native(self, model: Model, section: ConversionSection) -> dict[Node, str]:
        reasons = blame_unranked_inputs(
            model, why_native(model, filter(is_native_work, running_nodes(model)))
        )
        section.unconverted = by_reason(reasons)
        native = [each for each in section.unconverted if each.runs_on != "kernel"]
        if self.require_full and native:
            lines = [
                f"  {each.op} ({len(each.nodes)}, such as {each.nodes[0]!r}): {each.reason}"
                for each in native
            ]
            raise GraphpassError(
                "\n".join(["full conversion was required, but these ops stay native:", *lines])
            )
        return reasons


def _name_after_digest(segment: Segment, number: int) -> None:
    """TensorFlow refuses to import two graphs that have different functions of one name."""
    call, function = segment.call, segment.function
    name = f"graphpass_engine_{number}_{segment_digest(function)[:8]}"
    while name in function.model.functions:
        name += "0"
    function.model.rename_function(function, name)
    call.set_attr("f", FunctionRef(name))
    if not call.is_pinned:
        call.graph.rename(call, call.graph.unique_name(name))


@register_pass("simulate-int8", after=_EARLIER)
def simulate_int8(model: Model, context: Context, *, require_full: bool = False) -> None:
    """In place of `build-engines`, make plain TensorFlow round as the INT8 engines would.

    Example: `MatMul(x, w)` becomes `MatMul(QuantizeAndDequantizeV2(x), w2)`, with `w2` on INT8's levels.
    """
    for engine in BuildEngines(require_full=require_full).convert_segments(model, context, builds=False):
        markers.simulate_int8(engine.segment.function, dict(engine.settings.ranges))
        engine.segment.dissolve()
