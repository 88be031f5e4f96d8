"""The `graphpass` command. Each command imports what it needs when it runs, so that help is instant."""

import atexit
import gc
import sys
import traceback
import warnings
from collections.abc import Sequence

from passes.cli import terminal
from passes.cli.app import build_app

__all__ = ["main"]

_BAD_INPUT, _BUG = 2, 3
_OBJECTS_PER_COLLECTION = 100_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit code."""
    if arguments is None:
        # Walking modules and graphs for cycles, on the way and at exit, takes a sixth of a small conversion.
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        atexit.register(gc.freeze)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: terminal.complain(f"warning: {message}")
            build_app()(arguments, prog_name="graphpass")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception as error:
        if (message := _for_users(error)) is None:
            traceback.print_exc(file=sys.stderr)
            return _BUG
        terminal.complain("\n".join([f"error: {message}", *getattr(error, "__notes__", ())]))
        return _BAD_INPUT
    return 0


def _for_users(error: Exception) -> str | None:
    from bindings import MissingExtraError
    from passes.ir.errors import GraphpassError

    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}" if error.filename else str(error)
    return str(error) if isinstance(error, GraphpassError | MissingExtraError) else None
