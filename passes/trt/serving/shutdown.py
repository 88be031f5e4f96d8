"""Letting TensorFlow finish calling back before Python shuts down.

A callback that starts any later never gets the interpreter's lock, and what waits for it waits for ever.
"""

import atexit
import contextlib
import functools
import time
from collections.abc import Iterator

from bindings import tensorflow_calls

_QUIET_SECONDS = 0.25
_PATIENCE_SECONDS = 10


class Callbacks:
    """Those of all the models in the process."""

    def __init__(self) -> None:
        self._running: list[None] = []
        self._last_ended = -_QUIET_SECONDS

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._running.append(None)
        try:
            yield
        finally:
            self._last_ended = time.monotonic()
            self._running.pop()

    def finish(self) -> None:
        """Nothing can stop a tf.data pipeline from here, but it rests once its buffers are full."""
        tensorflow_calls.wait_for_pending_ops()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (now := time.monotonic()) < deadline and (
            self._running or now < self._last_ended + _QUIET_SECONDS
        ):
            time.sleep(_QUIET_SECONDS / 10)


@functools.cache
def callbacks() -> Callbacks:
    atexit.register((watched := Callbacks()).finish)
    return watched
