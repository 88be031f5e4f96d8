"""How an engine is stored in a model.

It is a PartitionedCall to its original subgraph, which stock TensorFlow runs as it is. The attribute
`_graphpass_engine` holds JSON: the format's version, the settings, and a record of each plan. The plans
themselves are attachments of the model, listed in `_graphpass_attachments`.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from passes.formats.graphdef import attachments
from passes.ir import Function, GraphpassError, Model, Node
from passes.ir.errors import check_version
from passes.trt.engines.settings import EngineSettings, Profile

FORMAT_VERSION = 1
ENGINE_ATTR = "_graphpass_engine"


@dataclass(frozen=True)
class Plan:
    """A serialized engine for one profile. It loads only in the TensorRT that built it."""

    profile: Profile
    tensorrt: str
    file: str
    size: int
    crc32: int
    model: Model = field(compare=False, repr=False)

    def read(self) -> bytes | memoryview:
        if self.file not in self.model.attachments:
            raise GraphpassError(f"the plan {self.file!r} is missing")
        content = self.model.attachments[self.file]()
        if len(content) != self.size or zlib.crc32(content) != self.crc32:
            raise GraphpassError(f"the plan {self.file!r} is damaged: its checksum does not match")
        return content


@dataclass(frozen=True)
class EngineNode:
    node: Node
    function: Function
    settings: EngineSettings
    # Empty if the engine is built on first use.
    plans: list[Plan]


def is_engine(node: Node) -> bool:
    return ENGINE_ATTR in node.attrs


def find_engines(model: Model) -> list[EngineNode]:
    return [read_engine(node) for graph in model.graphs for node in graph if is_engine(node)]


def read_engine(node: Node) -> EngineNode:
    model = node.graph.model
    try:
        stored = json.loads(node.attrs[ENGINE_ATTR])
        check_version(f"engine {node.name!r}", stored["version"], FORMAT_VERSION)
        function = model.functions[node.attrs["f"].name]
        plans = [_read_plan(record, function) for record in stored["plans"]]
        return EngineNode(node, function, EngineSettings.from_json(stored["settings"]), plans)
    except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError) as error:
        raise GraphpassError(f"engine {node.name!r} has damaged attributes ({error!r})") from None


def _read_plan(record: dict[str, Any], function: Function) -> Plan:
    profile = tuple(
        (tuple(map(int, low)), tuple(map(int, usual)), tuple(map(int, high)))
        for low, usual, high in record["profile"]
    )
    if len(profile) != len(function.arguments):
        raise ValueError("a profile does not have a range for each input")
    if not all(0 <= a <= b <= c for each in profile for a, b, c in zip(*each, strict=True)):
        raise ValueError("the sizes of a profile are not in rising order")
    details = str(record["tensorrt"]), str(record["file"]), int(record["size"]), int(record["crc32"])
    return Plan(profile, *details, function.model)


def write_engine(
    node: Node, settings: EngineSettings, plans: Sequence[tuple[Profile, Any]], tensorrt: str
) -> EngineNode:
    """Make a call node an engine with the given plans, each a profile and a buffer."""
    model, function = node.graph.model, node.attrs["f"].name
    records = []
    for index, (profile, buffer) in enumerate(plans):
        content, file = memoryview(buffer).cast("B"), f"{function}_{index}.plan"
        model.attachments[file] = content.toreadonly
        checks = {"size": len(content), "crc32": zlib.crc32(content)}
        records.append({"profile": profile, "tensorrt": tensorrt, "file": file, **checks})
    stored = {"version": FORMAT_VERSION, "settings": settings.to_json(), "plans": records}
    node.set_attr(ENGINE_ATTR, json.dumps(stored, separators=(",", ":")).encode())
    node.set_attr(attachments.NAMES_ATTR, [str(record["file"]).encode() for record in records])
    return read_engine(node)
