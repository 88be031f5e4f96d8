"""TensorRT engines: converting a model, running it, and teaching the conversion more ops.

Names resolve on first use, so that serving does not load the converters, nor converting the runtime.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passes.trt.conversion.convert import convert
    from passes.trt.engines.plan_files import save_plans
    from passes.trt.network.net import Net
    from passes.trt.network.operand import Operand
    from passes.trt.network.registry import Arithmetic, Unsupported, converter
    from passes.trt.segmentation.segments import Segment, segments
    from passes.trt.serving import load

_HOMES = {
    "Arithmetic": "network.registry",
    "Net": "network.net",
    "Operand": "network.operand",
    "Segment": "segmentation.segments",
    "Unsupported": "network.registry",
    "convert": "conversion.convert",
    "converter": "network.registry",
    "load": "serving",
    "save_plans": "engines.plan_files",
    "segments": "segmentation.segments",
}

__all__ = [
    "Arithmetic",
    "Net",
    "Operand",
    "Segment",
    "Unsupported",
    "convert",
    "converter",
    "load",
    "save_plans",
    "segments",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'passes.trt' has no attribute {name!r}")
        return getattr(importlib.import_module(f"passes.trt.{_HOMES[name]}"), name)
