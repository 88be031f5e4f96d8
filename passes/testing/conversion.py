"""Converting a model for `assert_equivalent`."""

import functools
from collections.abc import Sequence
from typing import Any

from passes.ir import Model
from passes.manager import Pipeline, Report
from passes.manager.hooks import CheckStructure
from passes.trt.conversion.convert import convert
from passes.trt.network.registry import converters


def is_conversion(part: Any) -> bool:
    """Whether it is `passes.trt.convert`, perhaps with options bound, or the converter of some op."""
    return (part.func if isinstance(part, functools.partial) else part) is convert or bool(_ops_of(part))


def _ops_of(part: Any) -> list[str]:
    return [op for op, each in converters().items() if each.function is part]


def convert_with(part: Any, model: Model, before: Sequence[Any]) -> Report:
    """The converter of an op converts that op alone. The reasons for leaving it count as declined."""
    if ops := _ops_of(part):
        Pipeline(*before).run(model, hooks=[CheckStructure()])
        others = {op for graph in model.graphs for op in graph.op_types()}.difference(ops, ["Const"])
        converted = convert(model, pipeline="", min_segment_size=1, exclude_ops=sorted(others))
    else:
        converted = part(model, **({"pipeline": Pipeline(*before)} if before else {}))
    report = converted.pipeline
    for entry in converted.to_json()["unconverted"]:
        if entry["op"] in ops or not ops:
            report.passes[-1].declined[f"{entry['op']}: {entry['reason']}"] += 1
    return report
