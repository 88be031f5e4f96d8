"""`passes.trt.load`."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bindings import tensorflow
from passes import formats
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import GraphpassError, Model, Signature
from passes.ir.copying import copy_model
from passes.ir.errors import suggestion
from passes.trt.serving.accelerators import AcceleratorFinder
from passes.trt.serving.backend import Backend, GpuBackend
from passes.trt.serving.background import Worker
from passes.trt.serving.cache import EngineCache
from passes.trt.serving.disk import DiskCache
from passes.trt.serving.in_tensorflow import InTensorFlow
from passes.trt.serving.memory import MemoryBudget
from passes.trt.serving.services import Services
from passes.trt.serving.signature import ServedSignature
from passes.trt.serving.specializer import HOT_CALLS
from passes.trt.serving.statistics import Fallback, Monitor, Statistics

Examples = Sequence[Mapping[str, Any]]


class ServedModel:
    """A loaded model."""

    def __init__(self, signatures: dict[str, ServedSignature], services: Services, contexts: Worker) -> None:
        self.signatures = MappingProxyType(signatures)
        self._services = services
        self._workers = [services.specializer, contexts]

    @property
    def statistics(self) -> Statistics:
        """A snapshot. As text, it says whether engines or the native path ran, and why."""
        return self._services.monitor.snapshot()

    def warm_up(self, examples: Examples | Mapping[str, Examples]) -> None:
        """Makes the shapes of these calls hot, and waits until they are specialized.

        Each example has the inputs of one call, by name. A list is for the default or only signature; a dict
        has a list for each signature's key.
        """
        if not isinstance(examples, Mapping):
            examples = {next(iter(self.signatures)) if len(self.signatures) == 1 else DEFAULT_KEY: examples}
        for key, calls in examples.items():
            if key not in self.signatures:
                raise GraphpassError(
                    f"warm_up: there is no signature {key!r}.{suggestion(key, self.signatures)}"
                )
            if not isinstance(calls, Sequence) or not all(isinstance(inputs, Mapping) for inputs in calls):
                raise GraphpassError(f"warm_up: signature {key!r} needs a list of dicts of inputs")
            for inputs in calls:
                for _ in range(HOT_CALLS):
                    self.signatures[key](**inputs)
        self.wait()

    def wait(self, timeout: float | None = None) -> bool:
        """Waits for the background work that calls have started. False if `timeout` seconds pass first."""
        start = time.monotonic()
        return all(
            worker.wait(None if timeout is None else start + timeout - time.monotonic())
            for worker in self._workers
        )

    def pinned_array(self, shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
        """An uninitialized NumPy array that the GPU reads directly. Pass it, or a slice of its rows.

        Making one is slow, so reuse it. With no GPU it is an ordinary array.
        """
        ordinary, backend = np.empty(shape, dtype), self._services.backend
        if isinstance(backend, GpuBackend) and not ordinary.dtype.hasobject:
            with contextlib.suppress(Fallback):
                return backend.queues.first.pinned_array(ordinary.shape, ordinary.dtype)
        return ordinary


def load(
    source: str | os.PathLike[str] | Model,
    *,
    strict: bool = False,
    max_cached_engines: int = 8,
    build_new_shapes: bool = False,
    cache_dir: str | os.PathLike[str] | None = None,
    max_cache_bytes: int = 4 << 30,
    device: int = 0,
    tags: Sequence[str] | None = None,
    backend: Backend | None = None,
    warm_up: bool | Examples | Mapping[str, Examples] = True,
    specialize: bool = True,
    max_device_bytes: int | None = None,
) -> ServedModel:
    """Loads a SavedModel, a GraphDef file or a Model, so that its engines run on TensorRT.

    An engine that cannot run falls back to its native function, with one warning; with `strict` that is
    a FallbackError. Shapes beyond a default range widen it, and with `build_new_shapes` so do shapes
    beyond a range that you named. Plans built here, compiled kernels and the list of hot shapes are kept in
    `cache_dir`, which processes can share.

    The model's plans are loaded and compiled before this returns, or with `warm_up=False` on first use.
    `warm_up` can also be examples, as for `ServedModel.warm_up`. A hot shape gets a static plan in the
    background, unless `specialize` is off. Each node keeps up to `max_cached_engines` general engines and as
    many specialized ones, which stop at `max_device_bytes` (by default, half of the GPU's memory).

    `backend` is for tests: see `passes.testing.backend`.
    """
    limits = {
        "max_cached_engines": max_cached_engines,
        "max_cache_bytes": max_cache_bytes,
        "max_device_bytes": max_device_bytes,
    }
    for name, number in limits.items():
        if number is not None and number < 1:
            raise GraphpassError(f"{name} must be at least 1, not {number}")
    model = copy_model(source) if isinstance(source, Model) else formats.load(source, tags=tags)
    memory, contexts = MemoryBudget(max_device_bytes), Worker("graphpass contexts")
    services = Services(
        backend=backend or GpuBackend(device, memory, contexts),
        monitor=Monitor(strict),
        disk=None if cache_dir is None else DiskCache(cache_dir, max_cache_bytes),
        max_cached_engines=max_cached_engines,
        build_new_shapes=build_new_shapes,
        device=device,
        specialize=specialize,
        memory=memory,
        specializer=Worker("graphpass specializer"),
        builds_apart=backend is None,
    )
    finder = AcceleratorFinder(services)
    declared = model.signatures or {DEFAULT_KEY: _whole_graph(model)}
    in_tensorflow = InTensorFlow(
        model, declared, finder.find, services, is_as_stored=not isinstance(source, Model)
    )
    accelerated = finder.find(model)
    signatures = {
        key: ServedSignature(key, signature, model.graph, accelerated, services, in_tensorflow)
        for key, signature in declared.items()
    }
    if all(signature.needs_tensorflow for signature in signatures.values()) and tensorflow.is_installed():
        in_tensorflow.function(next(iter(signatures)))
    served = ServedModel(signatures, services, contexts)
    if warm_up is not False:
        for cache in dict.fromkeys(accelerated.values()):
            if isinstance(cache, EngineCache):
                cache.preload()
    if not isinstance(warm_up, bool):
        served.warm_up(warm_up)
    return served


def _whole_graph(model: Model) -> Signature:
    if model.origin is not None and formats.origin_of(model).saved_model is not None:
        raise GraphpassError(f"{formats.origin_of(model).path}: has no signature to serve")
    sides = model.graph.inputs, model.graph.outputs
    return Signature(*({name.removesuffix(":0"): name for name in side} for side in sides))
