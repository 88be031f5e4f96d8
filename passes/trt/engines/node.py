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
from passes.ir.library import ENGINE_ATTR as ENGINE_ATTR
from passes.trt.engines.settings import EngineSettings, Limits, Profile

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Plan:
    """One profile of a serialized engine, which loads only in the TensorRT that built it.

    Several profiles, and several nodes, may name one file. `index` is the profile's place in it.
    """

    profile: Profile
    tensorrt: str
    file: str
    size: int
    crc32: int
    model: Model = field(compare=False, repr=False)
    index: int = 0
    # Whether the file has other profiles, so that the fusions could not use this one's fixed sizes.
    is_shared: bool = False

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
    # Whether its range is a default, which serving may widen, and not one that the user gave.
    may_widen: bool = False
    limits: Limits = ()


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
        settings = EngineSettings.from_json(stored["settings"])
        limits = tuple(tuple(size and int(size) for size in sizes) for sizes in stored.get("limits", ()))
        return EngineNode(node, function, settings, plans, bool(stored.get("may_widen")), limits)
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
    return Plan(profile, *details, function.model, int(record.get("index", 0)), bool(record.get("shared")))


def attach_plan(
    model: Model, file: str, profiles: Sequence[Profile], buffer: Any, tensorrt: str
) -> list[Plan]:
    """Add a serialized engine to the model's files. Returns a record for each of its profiles."""
    content = memoryview(buffer).cast("B")
    model.attachments[file] = content.toreadonly
    details = tensorrt, file, len(content), zlib.crc32(content), model
    return [Plan(profile, *details, index, len(profiles) > 1) for index, profile in enumerate(profiles)]


def write_engine(engine: EngineNode) -> None:
    """Make its call node an engine."""
    records = [
        {
            "profile": plan.profile,
            "tensorrt": plan.tensorrt,
            "file": plan.file,
            "size": plan.size,
            "crc32": plan.crc32,
        }
        | ({"index": plan.index, "shared": True} if plan.is_shared else {})
        for plan in engine.plans
    ]
    stored = {"version": FORMAT_VERSION, "settings": engine.settings.to_json(), "plans": records}
    stored |= {"may_widen": engine.may_widen, "limits": engine.limits}
    engine.node.set_attr(ENGINE_ATTR, json.dumps(stored, separators=(",", ":")).encode())
    engine.node.set_attr(
        attachments.NAMES_ATTR, list(dict.fromkeys(plan.file.encode() for plan in engine.plans))
    )
