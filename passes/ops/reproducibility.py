"""Whether a kernel must give TensorFlow's very answer, as folding needs, or one as good, as serving does."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from passes.ops.registry import require

# While false, kernels take denormal numbers, NaN, long sums and large operands.
is_demanded: ContextVar[bool] = ContextVar("is_demanded", default=True)


@contextlib.contextmanager
def waived() -> Iterator[None]:
    token = is_demanded.set(False)
    try:
        yield
    finally:
        is_demanded.reset(token)


def require_reproducible(condition: object, reason: str) -> None:
    """For a limit that only keeps a result equal to that of TensorFlow on every platform."""
    require(condition or not is_demanded.get(), reason)
