"""What a served model has done, and what happens when an engine cannot run."""

import threading
import warnings
from collections import Counter
from dataclasses import dataclass, field

from passes.ir import GraphpassError

NO_GPU = "no-gpu"
NO_TENSORRT = "no-tensorrt"
OUT_OF_RANGE = "shape-out-of-range"
BUILD_FAILED = "build-failed"
RUN_FAILED = "run-failed"
PLUGIN_DECLINED = "plugin-declined"


class FallbackWarning(RuntimeWarning):
    """The native function ran in place of an engine or plugin."""


class FallbackError(GraphpassError):
    """An engine or plugin cannot run, and falling back is forbidden or impossible."""


class Fallback(Exception):
    """Raised by whatever cannot run; whoever catches it runs the native function."""

    def __init__(self, cause: str, reason: str, node: str | None = None) -> None:
        super().__init__(cause, reason, node)
        self.cause, self._reason, self.node = cause, reason, node

    def __str__(self) -> str:
        return self._reason if self.node is None else f"node {self.node!r}: {self._reason}"


@dataclass
class Statistics:
    """Counts since the model was loaded."""

    engine_calls: int = 0
    plugin_calls: int = 0
    fallbacks: Counter[str] = field(default_factory=Counter)
    """By cause."""
    reasons: list[str] = field(default_factory=list)
    """The message of each warning about a fallback."""
    builds: int = 0
    rebuilds: int = 0
    """Stale or damaged plans that were built again."""
    disk_hits: int = 0
    """Plans that came from the cache folder instead of being built."""
    evictions: int = 0
    specializations: int = 0
    """Hot shapes that moved to an engine of their own. No call waited for those, and `builds` omits them."""

    def __str__(self) -> str:
        counts = {
            "engine call": self.engine_calls,
            "plugin call": self.plugin_calls,
            "build": self.builds,
            "fallback": self.fallbacks.total(),
        }
        parts = [f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count]
        return "\n".join([", ".join(parts) or "no engine ran", *self.reasons])


class Monitor:
    """Keeps the statistics, from many threads, and decides whether falling back is allowed."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._fallbacks: Counter[str] = Counter()
        self._reasons: dict[tuple[str, str | None], str] = {}

    def count(self, name: str) -> None:
        with self._lock:
            self._counts[name] += 1

    def check_allowed(self, fallback: Fallback) -> None:
        if self.strict:
            raise FallbackError(f"{fallback} (strict=True forbids running the native function instead)")

    def fall_back(self, fallback: Fallback) -> None:
        """Counts it, and warns the first time for each node and cause. Raises FallbackError if strict."""
        self.check_allowed(fallback)
        key, message = (fallback.cause, fallback.node), f"the native path ran: {fallback}"
        with self._lock:
            self._fallbacks[fallback.cause] += 1
            is_first = key not in self._reasons
            self._reasons.setdefault(key, message)
        if is_first:
            warnings.warn(message, FallbackWarning, stacklevel=2)

    def snapshot(self) -> Statistics:
        with self._lock:
            reasons = list(self._reasons.values())
            return Statistics(fallbacks=self._fallbacks.copy(), reasons=reasons, **self._counts)
