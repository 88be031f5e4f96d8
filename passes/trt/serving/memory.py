"""The cap on what a served model's engines keep on the GPU."""

import math
import threading
import weakref
from typing import Protocol

from bindings import cuda

_LEFT_FREE_BYTES = 256 << 20


class Holder(Protocol):
    @property
    def device_bytes(self) -> int: ...


class MemoryBudget:
    """Counts every live holder. What a call needs is loaded regardless; only extras ask for room."""

    def __init__(self, limit: int | None) -> None:
        self._limit = math.inf if limit is None else limit
        self._device: cuda.Device | None = None
        self._lock = threading.Lock()
        self._holders: weakref.WeakSet[Holder] = weakref.WeakSet()

    def fit(self, device: cuda.Device) -> None:
        """From now on, extras also need free memory on this GPU, and by default stop at half of it."""
        self._device = device
        if self._limit == math.inf:
            self._limit = device.total_bytes // 2

    def track(self, holder: Holder) -> None:
        with self._lock:
            self._holders.add(holder)

    @property
    def used(self) -> int:
        with self._lock:
            return sum(holder.device_bytes for holder in self._holders)

    def has_room(self, nbytes: int) -> bool:
        if (device := self._device) is not None:
            with device:
                if device.total_bytes - device.bytes_in_use() < nbytes + _LEFT_FREE_BYTES:
                    return False
        return self.used + nbytes <= self._limit
