"""`passes.trt.load`."""

import os
from collections.abc import Sequence
from types import MappingProxyType

from bindings import tensorflow
from passes import formats
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import GraphpassError, Model, Signature
from passes.ir.copying import copy_model
from passes.trt.serving.accelerators import AcceleratorFinder
from passes.trt.serving.backend import Backend, GpuBackend
from passes.trt.serving.cache import Services
from passes.trt.serving.disk import DiskCache
from passes.trt.serving.in_tensorflow import InTensorFlow
from passes.trt.serving.signature import ServedSignature
from passes.trt.serving.statistics import Monitor, Statistics


class ServedModel:
    """A loaded model. Keep it, or one of its signatures, for as long as a tf.function calls it."""

    def __init__(self, signatures: dict[str, ServedSignature], monitor: Monitor) -> None:
        self.signatures = MappingProxyType(signatures)
        self._monitor = monitor

    @property
    def statistics(self) -> Statistics:
        """A snapshot. As text, it says whether engines or the native path ran, and why."""
        return self._monitor.snapshot()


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
) -> ServedModel:
    """Loads a SavedModel, a GraphDef file or a Model, so that its engines run on TensorRT.

    An engine that cannot run falls back to its native function, with one warning; with `strict` that is
    a FallbackError. A node with no plan builds an engine for each new shape, and with `build_new_shapes`
    so does a node whose plans do not cover it. Each node keeps `max_cached_engines` loaded. Plans built
    here and compiled kernels are kept in `cache_dir`, which processes can share.

    `backend` is for tests: see `passes.testing.backend`.
    """
    for name, number in (("max_cached_engines", max_cached_engines), ("max_cache_bytes", max_cache_bytes)):
        if number < 1:
            raise GraphpassError(f"{name} must be at least 1, not {number}")
    model = copy_model(source) if isinstance(source, Model) else formats.load(source, tags=tags)
    monitor = Monitor(strict)
    disk = None if cache_dir is None else DiskCache(cache_dir, max_cache_bytes)
    services = Services(
        backend or GpuBackend(device), monitor, disk, max_cached_engines, build_new_shapes, device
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
    return ServedModel(signatures, monitor)


def _whole_graph(model: Model) -> Signature:
    if model.origin is not None and formats.origin_of(model).saved_model is not None:
        raise GraphpassError(f"{formats.origin_of(model).path}: has no signature to serve")
    sides = model.graph.inputs, model.graph.outputs
    return Signature(*({name.removesuffix(":0"): name for name in side} for side in sides))
