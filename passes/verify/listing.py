"""The start of a model's text, for a failure message."""

from passes.ir import Model
from passes.ir.text import model_lines

_MAX_LINES = 80


def listing(model: Model) -> list[str]:
    lines = model_lines(model)[len(model.signatures) :]
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], f"and {len(lines) - _MAX_LINES} more"]
