"""What a conversion did, and what it left to TensorFlow."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from bindings import tensorrt
from passes.ir import Node
from passes.ir.shape import format_shape
from passes.manager import Report
from passes.manager.registry import BUILT_IN
from passes.trt.conversion.native import Runner, runner_of
from passes.trt.engines.settings import EngineSettings, Profile
from passes.trt.engines.shape_ranges import format_range
from passes.trt.precision.table import CalibrationTable
from passes.trt.segmentation.segments import Segment, original_name


@dataclass(frozen=True)
class Port:
    """An input or output of an engine, under its name in the graph before conversion."""

    name: str
    dtype: str
    shape: str


@dataclass
class Kept:
    """Nodes of an engine that compute in a wider precision than was asked for."""

    precision: str
    reason: str
    nodes: list[str]


@dataclass
class EngineReport:
    name: str
    # The function that calls it; empty for the main graph.
    graph: str
    precision: str
    nodes: list[str]
    inputs: list[Port]
    outputs: list[Port]
    # One line for each plan: static shapes, a range, or that it is built on first use.
    shapes: list[str]
    # Of the model's arithmetic, from 0 to 1.
    share: float = 0.0
    plan_bytes: int = 0
    build_seconds: float = 0.0
    # Its part of the limit on scratch memory, if there is one.
    workspace_bytes: int | None = None
    # The products that are quantized.
    int8_nodes: list[str] = field(default_factory=list)
    kept: list[Kept] = field(default_factory=list)


@dataclass
class Unconverted:
    op: str
    reason: str
    nodes: list[str]
    runs_on: Runner = "tensorflow"


@dataclass
class ConversionSection:
    """What the passes of a conversion add to a pipeline's report."""

    tensorrt: str = field(default_factory=lambda: tensorrt.version())
    engines: list[EngineReport] = field(default_factory=list)
    unconverted: list[Unconverted] = field(default_factory=list)
    # What the samples showed, or the table that was given in their place.
    table: CalibrationTable | None = None
    next_step: str = ""

    @property
    def needs_tensorflow(self) -> bool:
        return any(each.runs_on == "tensorflow" for each in self.unconverted)

    def to_json(self) -> dict[str, Any]:
        return {
            "needs_tensorflow": self.needs_tensorflow,
            "next_step": self.next_step,
            "tensorrt": self.tensorrt,
            "engines": [asdict(engine) for engine in self.engines],
            "unconverted": [asdict(entry) for entry in self.unconverted],
            "calibration": self.table and {"method": self.table.method, "samples": self.table.samples},
        }


@dataclass(kw_only=True)
class ConversionReport(ConversionSection):
    # Every pass that ran.
    pipeline: Report
    # Those of the conversion's own passes; `pipeline.notes` also has the optimizer's.
    notes: list[str]

    @classmethod
    def of(cls, report: Report) -> "ConversionReport":
        names = [record.name.partition("{")[0].removeprefix(BUILT_IN) for record in report.passes]
        own = report.passes[names.index("outline-segments") :]
        notes = [note for record in own for note in record.notes]
        return cls(**vars(report.sections[ConversionSection]), pipeline=report, notes=notes)

    def to_json(self) -> dict[str, Any]:
        return self.pipeline.to_json() | super().to_json()


def describe_profile(profile: Profile, is_guess: bool) -> str:
    inputs = ", ".join(map(format_range, profile))
    kind = "static" if all(low == high for low, _, high in profile) else "profile"
    return f"{'default ' if is_guess else ''}{kind} {inputs}"


def describe_engine(segment: Segment, settings: EngineSettings, share: float) -> EngineReport:
    call = segment.call
    inputs, outputs = (
        [Port(original_name(value), str(value.dtype), format_shape(value.shape)) for value in side]
        for side in (call.inputs, call.outputs)
    )
    nodes = [node.name for node in segment.nodes]
    report = EngineReport(
        segment.function.name, call.graph.name, settings.precision, nodes, inputs, outputs, [], share
    )
    report.workspace_bytes, report.int8_nodes = (
        settings.workspace_bytes,
        [name for name, _ in settings.ranges],
    )
    return report


def describe_kept(kept: Mapping[str, tuple[str, str]]) -> list[Kept]:
    entries: dict[tuple[str, str], Kept] = {}
    for name, key in kept.items():
        entries.setdefault(key, Kept(*key, [])).nodes.append(name)
    return list(entries.values())


def by_reason(native: Mapping[Node, str]) -> list[Unconverted]:
    entries: dict[tuple[str, str, str], Unconverted] = {}
    for node, reason in native.items():
        op, runner = node.written_op, runner_of(node)
        reason = "a CUDA kernel serves it" if runner == "kernel" else reason
        entries.setdefault((op, reason, runner), Unconverted(op, reason, [], runner)).nodes.append(node.name)
    return sorted(entries.values(), key=lambda entry: -len(entry.nodes))
