"""How the failure of a pass is told."""

import traceback
from pathlib import Path

from passes.ir import GraphpassError

_OWN_CODE = str(Path(__file__).parents[1])


class PassError(GraphpassError):
    """A pass refused the model or raised. The original exception is its `__cause__`."""

    def __init__(self, message: str, pass_name: str = "", remaining: str = "") -> None:
        super().__init__(message)
        self.pass_name = pass_name
        # Pipeline text for all that was still to run, from the failed pass on.
        self.remaining = remaining


def describe(error: BaseException) -> str:
    """One line. For an error that was not written for users, that includes its type and its place."""
    details = list(getattr(error, "__notes__", ()))
    if isinstance(error, GraphpassError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename[0] != "<"]
        # The first frame outside graphpass is the user's own; deeper ones belong to libraries.
        theirs = [frame for frame in frames if not frame.filename.startswith(_OWN_CODE)]
        theirs = [frame for frame in theirs if "site-packages" not in frame.filename]
        theirs = [frame for frame in theirs if "importlib" not in frame.filename]
        details += [f"{frame.filename}, line {frame.lineno}" for frame in (theirs or frames)[-1:]]
    return f"{text} ({'; '.join(details)})" if details else text
