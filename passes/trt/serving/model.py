"""`passes.trt.load`."""

import os
from collections.abc import Sequence
from types import MappingProxyType

from bindings import tensorflow
from passes import formats, ops
from passes.formats.editing import copy_model
from passes.formats.meta_graph.signatures import DEFAULT_KEY
from passes.ir import GraphpassError, Model, Node, Signature
from passes.trt.engine_node import find_engines
from passes.trt.plugins import plugin
from passes.trt.plugins.launch import PluginNode
from passes.trt.serving.backend import Backend, GpuBackend
from passes.trt.serving.cache import EngineCache, Services
from passes.trt.serving.disk import DiskCache
from passes.trt.serving.in_tensorflow import InTensorFlow
from passes.trt.serving.program import Accelerated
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
    finder = _Finder(services)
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
    if model.origin is not None and formats.source_of(model).saved_model is not None:
        raise GraphpassError(f"{formats.source_of(model).path}: has no signature to serve")
    sides = model.graph.inputs, model.graph.outputs
    return Signature(*({name.removesuffix(":0"): name for name in side} for side in sides))


class _Finder:
    """Finds what runs on the GPU in a model, or in a copy of it. The two share their engines."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._plugins = plugin.registered()
        self._caches: dict[tuple[str, str], EngineCache] = {}

    def find(self, model: Model) -> Accelerated:
        found: dict[Node, EngineCache | PluginNode] = {}
        segments = set()
        for engine in find_engines(model):
            key = engine.function.name, repr((engine.settings, [plan.profile for plan in engine.plans]))
            if key not in self._caches:
                self._caches[key] = EngineCache(engine, self._services)
            found[engine.node] = self._caches[key]
            segments.add(engine.function)
        for graph in model.graphs:
            for node in () if graph in segments else graph:
                if (serving := plugin.find(node, self._plugins)) is not None:
                    ops.infer_shapes(graph)  # Tells the types that come out of custom ops.
                    found[node] = PluginNode(serving, node)
        return found
