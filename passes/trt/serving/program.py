"""A signature, or part of one, as a schedule of engines, plugins and NumPy kernels: no TensorFlow."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from passes import ops
from passes.execute.schedule import CallPath, NeedsTensorFlow, Run, Schedule, Scheduler, Step, nodes_for
from passes.ir import Graph, Node, Value
from passes.trt.plugins import Unsupported
from passes.trt.plugins.launch import PluginNode
from passes.trt.runtime import EngineError
from passes.trt.runtime.arrays import Shape
from passes.trt.serving.backend import HostScope, StreamScope
from passes.trt.serving.cache import EngineCache, Services
from passes.trt.serving.statistics import PLUGIN_DECLINED, RUN_FAILED, Fallback, FallbackError

Accelerated = Mapping[Node, EngineCache | PluginNode]


class _Run(Run):
    def __init__(self, scope: StreamScope) -> None:
        self.scope = scope
        # By id, each array whose size came from the data, and the largest shape that it could have had.
        self.bounds: dict[int, tuple[Any, Shape]] = {}

    def to_host(self, arrays: Sequence[Any]) -> list[Any]:
        return self.scope.to_host(arrays)


@dataclass
class _EngineStep:
    cache: EngineCache

    def __call__(self, run: _Run, inputs: list[Any]) -> list[Any]:
        bounds = (run.bounds.get(id(array), (None, None))[1] for array in inputs)
        return self.cache.run(run.scope, inputs, bounds)


@dataclass
class _PluginStep:
    plugin: PluginNode
    services: Services
    # The positions of the inputs that nothing else reads, and by position the constants once uploaded.
    writable: list[int] = field(default_factory=list)
    constants: dict[int, Any] = field(default_factory=dict)

    def __call__(self, run: _Run, inputs: list[Any]) -> list[Any]:
        for position, uploaded in self.constants.items():
            if uploaded is None:
                uploaded = self.constants[position] = run.scope.to_device(inputs[position])
            inputs[position] = uploaded
        try:
            outputs, bounds = self.services.backend.run_plugin(run.scope, self.plugin, inputs, self.writable)
        except Unsupported as error:
            raise Fallback(PLUGIN_DECLINED, str(error), self.plugin.name) from error
        self.services.monitor.count("plugin_calls")
        run.bounds.update((id(x), (x, bound)) for x, bound in zip(outputs, bounds) if x.shape != bound)
        return outputs


class Program(Scheduler):
    """Computes `fetches` from `feeds`. Raises NeedsTensorFlow.

    With `use_numpy`, other ops run by their NumPy kernels. With no `services`, everything runs on the
    host: engines as their native functions and plugins by their references.
    """

    def __init__(
        self,
        graph: Graph,
        feeds: Sequence[Value],
        fetches: Sequence[Value],
        accelerated: Accelerated,
        services: Services | None,
        *,
        use_numpy: bool = False,
        members: Collection[Node] | None = None,
    ) -> None:
        """`members` limits it to those nodes of the graph; what they wait for is the caller's concern."""
        super().__init__()
        self._accelerated, self._services, self._use_numpy = accelerated, services, use_numpy
        self._uses_device = False
        nodes = nodes_for(graph, feeds, fetches) if members is None else members
        self._schedule = self.schedule(feeds, fetches, nodes)
        results, fresh = self._schedule.results, _fresh_slots(self._schedule)
        self._shared_results = [
            at for at, slot in enumerate(results) if slot not in fresh or slot in results[:at]
        ]

    def override(self, node: Node, path: CallPath) -> Step | None:
        runner = self._accelerated.get(node)
        if runner is None or (self._services is None and isinstance(runner, EngineCache)):
            return None
        if isinstance(runner, PluginNode) and self._services is None:
            return lambda run, inputs: _on_host(node.name, runner.on_host, inputs)
        assert self._services is not None
        self._uses_device = True
        return _EngineStep(runner) if isinstance(runner, EngineCache) else _PluginStep(runner, self._services)

    def kernel(self, node: Node, path: CallPath) -> Step:
        if not (self._use_numpy and ops.has_kernel(node.op)):
            raise NeedsTensorFlow(f"node {node.name!r} ({node.written_op}) is in no engine")
        return lambda run, inputs: _on_host(node.name, ops.evaluate, node, run.to_host(inputs))

    def schedule(
        self, feeds: Sequence[Value], fetches: Sequence[Value], nodes: Iterable[Node], path: CallPath = ()
    ) -> Schedule:
        schedule = super().schedule(feeds, fetches, nodes, path)
        reads = Counter(chain(schedule.results, *(each.inputs for each in schedule.instructions)))
        fresh = _fresh_slots(schedule)
        for each in schedule.instructions:
            if isinstance(each.step, _PluginStep):
                for position, slot in enumerate(each.inputs):
                    if schedule.initial[slot] is not None:
                        each.step.constants[position] = None
                    elif reads[slot] == 1 and slot in fresh:
                        each.step.writable.append(position)
        return schedule

    def __call__(self, inputs: Sequence[Any], on_device: bool = False) -> list[Any]:
        """The results, which share memory with nothing. Raises Fallback."""
        try:
            if self._services is None or not (self._uses_device or on_device):
                return self._run(HostScope(), inputs, False)
            with self._services.backend.job() as scope:
                return self._run(scope, inputs, on_device)
        except EngineError as error:  # The GPU reports some failures only when it is waited for.
            raise Fallback(RUN_FAILED, str(error)) from error

    def _run(self, scope: StreamScope, inputs: Sequence[Any], on_device: bool) -> list[Any]:
        arrays = self._schedule(_Run(scope), [*map(scope.accept, inputs)])
        if not on_device:
            hosted = scope.to_host(arrays)
            return [np.array(copy) if copy is array else copy for copy, array in zip(hosted, arrays)]
        for position in self._shared_results:
            arrays[position] = scope.copy(arrays[position])
        return arrays


def _fresh_slots(schedule: Schedule) -> set[int]:
    """Those in memory of their own. What any other step gives may be a view of its input."""
    on_device = [each for each in schedule.instructions if isinstance(each.step, _EngineStep | _PluginStep)]
    return {slot for each in on_device for slot in each.outputs}


def _on_host(name: str, run: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    try:
        return run(*arguments)
    except (ops.CannotEvaluate, Unsupported) as error:
        raise FallbackError(f"node {name!r} cannot run without TensorFlow: {error}") from error
