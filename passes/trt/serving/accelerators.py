"""Finding the nodes of a model that run on the GPU."""

from passes import ops
from passes.ir import Model, Node
from passes.trt.engines.node import find_engines
from passes.trt.plugins import plugin
from passes.trt.plugins.launch import PluginNode
from passes.trt.serving.cache import EngineCache
from passes.trt.serving.program import Accelerated
from passes.trt.serving.services import Services


class AcceleratorFinder:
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
