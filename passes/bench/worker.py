"""Work in a fresh process, so that its memory is its own and a crash stops nothing else."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ParamSpec, Self, TypeVar

from bindings import MissingExtraError
from passes.ir.errors import GraphpassError

_P = ParamSpec("_P")
_T = TypeVar("_T")
_REASON_LENGTH = 400
# Unlike multiprocessing, this neither inherits the caller's memory nor runs the caller's script again.
_START = "import sys; sys.path[:] = sys.argv[1:]; from passes.bench.worker import serve; serve()"


class WorkerError(GraphpassError):
    """The function raised, or its process died."""


class Worker:
    def __init__(self, environment: Mapping[str, str] = {}) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **environment},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError):
            self._process.__exit__(None, None, None)
        self._log.close()

    def call(self, function: Callable[_P, _T], /, *arguments: _P.args, **keywords: _P.kwargs) -> _T:
        """Run a module-level function in the worker process."""
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None and replies is not None
        try:
            pickle.dump((function, arguments, keywords), requests)
            requests.flush()
            failure, result = pickle.load(replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise WorkerError(self._exit_reason()) from None
        if failure is not None:
            raise WorkerError(failure)
        return result  # type: ignore[no-any-return]

    def _exit_reason(self) -> str:
        code = self._process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        ending = f"was stopped by signal {-code}" if code < 0 else f"ended with exit code {code}"
        return ": ".join([f"its process {ending}", *(line[:_REASON_LENGTH] for line in lines[-1:])])


def serve() -> None:
    """The main loop of a worker process."""
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    # Keep what libraries print out of the pickled replies.
    os.dup2(2, 1)
    while requests.peek(1):
        function, arguments, keywords = pickle.load(requests)
        try:
            reply: tuple[str | None, object] = None, function(*arguments, **keywords)
        except (GraphpassError, MissingExtraError) as error:
            reply = str(error), None
        except Exception as error:
            reply = f"{type(error).__name__}: {str(error)[:_REASON_LENGTH]}", None
        pickle.dump(reply, replies)
        replies.flush()


def peak_megabytes() -> int | None:
    """The most host memory that this process has held, where Linux tells it."""
    # getrusage would count the parent's peak too.
    with contextlib.suppress(OSError, IndexError):
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    return None
