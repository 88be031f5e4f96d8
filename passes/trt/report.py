"""What a conversion did, and what it left to TensorFlow."""

from dataclasses import asdict, dataclass, field
from typing import Any

from passes.manager import Report
from passes.trt.calibration.table import CalibrationTable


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
