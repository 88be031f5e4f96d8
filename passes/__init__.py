"""graphpass: rewrite TensorFlow graphs.

Names resolve on first use, so that the command line starts without loading NumPy or protobuf.
"""

import importlib
from typing import TYPE_CHECKING, Any

__all__ = [
    "Const",
    "Declined",
    "Either",
    "GraphpassError",
    "Model",
    "Op",
    "Pipeline",
    "analyze",
    "join",
    "load",
    "optimize",
    "register_analysis",
    "register_condition",
    "register_pass",
    "register_pipeline",
    "rule",
]

_HOMES = {"load": "formats", "GraphpassError": "ir", "Model": "ir"}
_SUBPACKAGES = ("bench", "grappler", "ir", "manager", "ops", "testing", "tpu_partition", "trt")

if TYPE_CHECKING:
    from passes import bench as bench
    from passes import grappler as grappler
    from passes import ir as ir
    from passes import manager as manager
    from passes import ops as ops
    from passes import testing as testing
    from passes import tpu_partition as tpu_partition
    from passes import trt as trt
    from passes.formats import load
    from passes.ir import GraphpassError, Model
    from passes.manager import (
        Const,
        Declined,
        Either,
        Op,
        Pipeline,
        analyze,
        join,
        optimize,
        register_analysis,
        register_condition,
        register_pass,
        register_pipeline,
        rule,
    )
else:
    # A type checker that saw this would accept any misspelt name.
    def __getattr__(name: str) -> Any:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"passes.{name}")
        if name in __all__:
            return getattr(importlib.import_module(f"passes.{_HOMES.get(name, 'manager')}"), name)
        raise AttributeError(f"module 'passes' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
