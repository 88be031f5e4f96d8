"""Work that no call waits for, and that never outlives the interpreter."""

import atexit
import contextlib
import sys
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from passes.trt.runtime import EngineError

_SWITCH_SECONDS = 0.0002

exiting = threading.Event()
"""Set when the process begins to exit. Long tasks watch it."""

_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()
_switching = threading.Lock()
_saved_intervals: list[float] = []


class Cancelled(EngineError):
    def __init__(self) -> None:
        super().__init__("the process is exiting")


def warn(message: str) -> None:
    """Where warnings are errors, a background thread has nobody to raise them to."""
    with contextlib.suppress(RuntimeWarning):
        warnings.warn(message, RuntimeWarning, stacklevel=2)


class Worker:
    """Runs methods in order on a thread, which lives only while there are some."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._tasks: deque[tuple[weakref.WeakMethod[Any], tuple[Any, ...]]] = deque()
        self._thread: threading.Thread | None = None
        _workers.add(self)

    def submit(self, method: Callable[..., object], *arguments: object) -> None:
        """The task is dropped if nothing else keeps the method's object alive until its turn."""
        with self._lock:
            self._tasks.append((weakref.WeakMethod(method), arguments))
            if self._thread is None and not exiting.is_set():
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                # Python 3.12 starts no thread once the main one has ended.
                with contextlib.suppress(RuntimeError):
                    thread.start()
                    self._thread = thread

    def wait(self, timeout: float | None = None) -> bool:
        """Whether all its tasks ended in time."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while (thread := self._thread) is not None and thread.is_alive():
            if deadline is not None and time.monotonic() >= deadline:
                return False
            thread.join(None if deadline is None else deadline - time.monotonic())
        return True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._tasks or exiting.is_set():
                    self._thread = None
                    return
            self._run(*self._tasks.popleft())

    def _run(self, reference: "weakref.WeakMethod[Any]", arguments: tuple[Any, ...]) -> None:
        try:
            if (method := reference()) is not None:
                method(*arguments)
        except Cancelled:
            pass
        except Exception as error:  # Serving goes on without whatever the task would have added.
            warn(f"{self._name}: {error}")


@atexit.register
def _finish() -> None:
    """A thread that is still inside TensorRT when its library unloads crashes the process."""
    exiting.set()
    for worker in list(_workers):
        worker.wait()


@contextlib.contextmanager
def sharing_the_gil() -> Iterator[None]:
    """Around long Python work. A call takes the GIL a dozen times, and by default waits 5 ms for each."""
    with _switching:
        _saved_intervals.append(sys.getswitchinterval())
        sys.setswitchinterval(min(_saved_intervals[0], _SWITCH_SECONDS))
    try:
        yield
    finally:
        with _switching:
            sys.setswitchinterval(_saved_intervals.pop())
