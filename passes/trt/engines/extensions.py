"""Telling apart the converters and fusions that users have registered, on which a plan depends."""

import hashlib
import marshal
from pathlib import Path
from typing import Any

from passes.manager import Pipeline, Rule
from passes.trt.network.registry import converters


def extensions_digest(fusions: str) -> str:
    """Covers the converters, and the passes among the fusions, that are not built in. Empty if none."""
    registered = [(op, each.function, each.arithmetic.name) for op, each in sorted(converters().items())]
    registered += [(each.name, each.implementation, "") for each in Pipeline.built_in(fusions).definitions()]
    parts = []
    for name, implementation, trait in registered:
        function = _function_of(implementation)
        if not function.__module__.startswith("passes."):
            parts.append(f"{name} {trait}".encode() + _code_of(function))
    return hashlib.sha256(b"".join(parts)).hexdigest() if parts else ""


def _function_of(implementation: Any) -> Any:
    function = implementation.function if isinstance(implementation, Rule) else implementation
    return getattr(function, "run", getattr(function, "func", function))


def _code_of(function: Any) -> bytes:
    """With its whole file, which may hold its helpers and constants. A notebook has no file."""
    code = getattr(function, "__code__", None) or type(function).__call__.__code__
    file = Path(code.co_filename)
    return marshal.dumps(code, 2) + (file.read_bytes() if file.is_file() else b"")
