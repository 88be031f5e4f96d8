"""What serving needs to know of a TensorFlow that its caller may be using."""

import contextlib
import importlib
import sys
from collections.abc import Iterable
from typing import Any

from bindings.tensorflow import library


def is_calling(values: Iterable[object]) -> bool:
    """Whether a graph is being built, or any of the values is TensorFlow's. Never imports it."""
    tf = sys.modules.get("tensorflow")
    if tf is None or not hasattr(tf, "is_tensor"):  # Another thread may be importing it.
        return False
    return any(map(tf.is_tensor, values)) or not tf.executing_eagerly()


def knows_op(op: str) -> bool:
    """Also true for the ops of libraries that `tf.load_op_library` has loaded."""
    library()
    return importlib.import_module("tensorflow.python.framework.op_def_registry").get(op) is not None


def _context() -> Any:
    return importlib.import_module("tensorflow.python.eager.context")


def finish_eager_call() -> None:
    """Makes the last call synchronous, and raises its error.

    TensorFlow 2.17 holds the interpreter's lock while it waits for the shape of a pending tensor, so a
    callback queued before that tensor would never run.
    """
    if library().executing_eagerly() and _context().is_async():
        _context().async_wait()


def wait_for_pending_ops() -> None:
    """Waits for what asynchronous eager execution still has queued."""
    with contextlib.suppress(library().errors.OpError):
        _context().async_wait()
