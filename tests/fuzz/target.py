"""What a fuzzer is, and what counts as a finding."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from hypothesis import strategies as st

from passes.ir import GraphpassError
from passes.manager.errors import PassError

NAMES = ("checkpoint", "pipeline", "shapes", "engine", "graphs")


@dataclass(frozen=True)
class Target:
    """`inputs(folder)` makes the strategy, and `check(input, folder)` raises on a finding."""

    inputs: Callable
    check: Callable


@contextlib.contextmanager
def may_refuse(naming=""):
    """Only an error that was written for users may come out. A crash that a pipeline wraps is none."""
    try:
        yield
    except GraphpassError as error:
        if isinstance(error, PassError) and not isinstance(error.__cause__, GraphpassError):
            raise error.__cause__ from None
        assert naming in str(error), str(error)


@st.composite
def spliced(draw, original, pieces):
    """Text or bytes with up to three stretches replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(original)))
        end = draw(st.sampled_from([start, start + 1, start + 1, start + 4, len(original)]))
        original = original[:start] + draw(pieces) + original[end:]
    return original


BYTES = st.binary(max_size=4) | st.just(b"\xff" * 8 + b"\x7f")
