"""Testing passes and converters. Names resolve on first use, as `graphs` needs Hypothesis."""

import importlib
from typing import TYPE_CHECKING, Any

from bindings import require

if TYPE_CHECKING:
    from passes.testing.backend import InterpreterBackend
    from passes.testing.case import GraphCase
    from passes.testing.equivalence import assert_equivalent
    from passes.testing.generate.blocks import shaped
    from passes.testing.generate.strategy import graphs
    from passes.verify.tolerance import Tolerance

__all__ = ["GraphCase", "InterpreterBackend", "Tolerance", "assert_equivalent", "graphs", "shaped"]

_HOMES = {
    "GraphCase": "testing.case",
    "InterpreterBackend": "testing.backend",
    "Tolerance": "verify.tolerance",
    "assert_equivalent": "testing.equivalence",
    "graphs": "testing.generate.strategy",
    "shaped": "testing.generate.blocks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'passes.testing' has no attribute {name!r}")
        if name in ("graphs", "shaped"):
            require("hypothesis", "Generating graphs", "test")
        return getattr(importlib.import_module(f"passes.{_HOMES[name]}"), name)
