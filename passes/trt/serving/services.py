"""What all the nodes of a served model share."""

from dataclasses import dataclass

from passes.trt.serving.backend import Backend
from passes.trt.serving.background import Worker
from passes.trt.serving.disk import DiskCache
from passes.trt.serving.memory import MemoryBudget
from passes.trt.serving.statistics import Monitor


@dataclass(frozen=True)
class Services:
    backend: Backend
    monitor: Monitor
    disk: DiskCache | None
    max_cached_engines: int
    build_new_shapes: bool
    device: int
    specialize: bool
    memory: MemoryBudget
    specializer: Worker
    # False with a test's backend, whose builds are to stay within the test's reach.
    builds_apart: bool
