"""What a conversion did, and what it left to TensorFlow."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from passes.ir import Function, Node
from passes.ir.shape import format_shape
from passes.manager import Report
from passes.trt.engines.settings import Profile
from passes.trt.precision.table import CalibrationTable
from passes.trt.segmentation.outlining import Segment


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


@dataclass
class ConversionReport:
    # The passes that ran first.
    pipeline: Report
    tensorrt: str
    engines: list[EngineReport] = field(default_factory=list)
    unconverted: list[Unconverted] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # What the samples showed, or the table that was given in their place.
    table: CalibrationTable | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            **self.pipeline.to_json(),
            "tensorrt": self.tensorrt,
            "engines": [asdict(engine) for engine in self.engines],
            "unconverted": [asdict(entry) for entry in self.unconverted],
            "calibration": self.table and {"method": self.table.method, "samples": self.table.samples},
            "notes": [*self.pipeline.notes, *self.notes],
        }


def describe_profile(profile: Profile, is_guess: bool) -> str:
    def text(dims: Sequence[int]) -> str:
        return "x".join(map(str, dims)) or "scalar"

    inputs = ", ".join(text(each[0]) if each[0] == each[2] else ":".join(map(text, each)) for each in profile)
    kind = "static" if all(low == high for low, _, high in profile) else "profile"
    return f"{'default ' if is_guess else ''}{kind} {inputs}"


def describe_engine(segment: Segment, function: Function, precision: str, share: float) -> EngineReport:
    inputs, outputs = (
        [Port(value.name, str(value.dtype), format_shape(value.shape)) for value in side]
        for side in (segment.inputs, segment.outputs)
    )
    nodes = [node.name for node in segment.nodes]
    return EngineReport(
        function.name, segment.nodes[0].graph.name, precision, nodes, inputs, outputs, [], share
    )


def by_reason(native: Mapping[Node, str]) -> list[Unconverted]:
    entries: dict[tuple[str, str], Unconverted] = {}
    for node, reason in native.items():
        key = node.written_op, reason
        entries.setdefault(key, Unconverted(*key, [])).nodes.append(node.name)
    return sorted(entries.values(), key=lambda entry: -len(entry.nodes))
