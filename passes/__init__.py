"""graphpass: rewrite TensorFlow graphs.

Names resolve on first use, so that the command line starts without loading NumPy or protobuf.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passes.formats import load
    from passes.ir import GraphpassError, Model
    from passes.manager import (
        Const,
        Declined,
        Either,
        Op,
        Pipeline,
        register_condition,
        register_pass,
        register_pipeline,
        rule,
    )

__all__ = [
    "Const",
    "Declined",
    "Either",
    "GraphpassError",
    "Model",
    "Op",
    "Pipeline",
    "load",
    "register_condition",
    "register_pass",
    "register_pipeline",
    "rule",
]

_HOMES = {"load": "formats", "GraphpassError": "ir", "Model": "ir"}
_SUBPACKAGES = ("grappler", "ir", "manager", "ops", "testing", "tpu_partition", "trt")


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"passes.{name}")
    if name in __all__:
        return getattr(importlib.import_module(f"passes.{_HOMES.get(name, 'manager')}"), name)
    raise AttributeError(f"module 'passes' has no attribute {name!r}")
