"""Running part of a graph without TensorFlow: engines, plugins, and the calls and identities around them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passes import ops
from passes.ir import Function, Graph, Node, Value
from passes.ir.calls import plain_callee
from passes.ir.semantics import CONTROL_RET
from passes.ir.traversal import needed_nodes
from passes.ops import traits
from passes.trt.plugins import Unsupported
from passes.trt.plugins.launch import PluginNode
from passes.trt.runtime import EngineError
from passes.trt.runtime.arrays import Shape
from passes.trt.serving.backend import HostScope, StreamScope
from passes.trt.serving.cache import EngineCache, Services
from passes.trt.serving.statistics import PLUGIN_DECLINED, RUN_FAILED, Fallback, FallbackError

Accelerated = Mapping[Node, EngineCache | PluginNode]

_FORWARDING = frozenset({*traits.IDENTITY, "PlaceholderWithDefault"})
_HOST = HostScope()
_IDLE = frozenset({"NoOp", CONTROL_RET})


class NeedsTensorFlow(Exception):
    """A node that only TensorFlow can run; the message names it."""


@dataclass
class _Step:
    runner: EngineCache | PluginNode | Node
    inputs: list[int]
    outputs: range
    writable: list[int] = field(default_factory=list)
    last_reads: list[int] = field(default_factory=list)


@dataclass
class _Frame:
    """A function being inlined."""

    nodes: Iterator[Node]
    slots: dict[Value, int]
    call: Node | None = None
    function: Function | None = None


class Program:
    """A flat list of steps that computes `fetches` from `feeds`. Raises NeedsTensorFlow.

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
        self._accelerated = accelerated
        self._services = services
        self._use_numpy = use_numpy
        self._feed_count = len(feeds)
        self._initial: list[Any] = [None] * len(feeds)
        self._steps: list[_Step] = []
        self._uploaded: dict[int, Any] = {}
        slots = {value: slot for slot, value in enumerate(feeds)}
        nodes = needed_nodes(graph, [value.node for value in fetches], slots) if members is None else members
        self._flatten(_Frame(iter(nodes), slots))
        self._fetches = [slots[value] for value in fetches]
        self._plan_memory()
        self.uses_device = services is not None and any(type(s.runner) is not Node for s in self._steps)

    def _flatten(self, root: _Frame) -> None:
        frames = [root]
        while frames:
            frame = frames[-1]
            node = next(frame.nodes, None)
            if node is None:
                frames.pop()
                if frame.call is not None and frame.function is not None:
                    results = [frame.slots[value] for value in frame.function.results]
                    frames[-1].slots.update(zip(frame.call.outputs, results))
                continue
            inputs = [frame.slots[value] for value in node.inputs]
            runner = self._accelerated.get(node)
            if self._services is None and isinstance(runner, EngineCache):
                runner = None
            function = None if runner else plain_callee(node)
            if function is None:
                frame.slots.update(zip(node.outputs, self._compile(node, runner, inputs)))
            elif any(function is outer.function for outer in frames):
                raise NeedsTensorFlow(f"function {function.name!r} is recursive")
            else:
                slots = dict(zip(function.arguments, inputs))
                roots = [*(value.node for value in function.results), function.control_ret]
                frames.append(_Frame(iter(needed_nodes(function, roots, slots)), slots, node, function))

    def _compile(
        self, node: Node, runner: EngineCache | PluginNode | None, inputs: list[int]
    ) -> Sequence[int]:
        """The slots of the node's outputs."""
        if runner is None and node.op in _FORWARDING | _IDLE:
            return inputs
        outputs = range(len(self._initial), len(self._initial) + len(node.outputs))
        if node.op == "Const" and (constant := node.output.constant) is not None:
            self._initial.append(constant)
        elif runner is not None or (self._use_numpy and ops.has_kernel(node.op)):
            self._initial += [None] * len(outputs)
            self._steps.append(_Step(runner or node, inputs, outputs))
        else:
            raise NeedsTensorFlow(f"node {node.name!r} ({node.written_op}) is in no engine")
        return outputs

    def _plan_memory(self) -> None:
        reads = Counter([*self._fetches, *(slot for step in self._steps for slot in step.inputs)])
        # A NumPy kernel's result may be a view of its input.
        fresh = {slot for step in self._steps if type(step.runner) is not Node for slot in step.outputs}
        self._shared_results = [
            position
            for position, slot in enumerate(self._fetches)
            if slot not in fresh or slot in self._fetches[:position]
        ]
        last_reader = {slot: step for step in self._steps for slot in step.inputs}
        for slot, step in last_reader.items():
            if slot not in self._fetches:
                step.last_reads.append(slot)
            if reads[slot] == 1 and slot in fresh:
                step.writable.append(step.inputs.index(slot))

    def __call__(self, inputs: Sequence[Any], on_device: bool = False) -> list[Any]:
        """The results, which share memory with nothing. Raises Fallback."""
        try:
            if self._services is None or not (self.uses_device or on_device):
                return self._results(_HOST, self._run(_HOST, inputs), False)
            with self._services.backend.job() as job:
                return self._results(job, self._run(job, inputs), on_device)
        except EngineError as error:  # The GPU reports some failures only when it is waited for.
            raise Fallback(RUN_FAILED, str(error)) from error

    def _run(self, job: StreamScope, inputs: Sequence[Any]) -> list[Any]:
        values = self._initial.copy()
        values[: self._feed_count] = map(job.accept, inputs)
        bounds: dict[int, Shape] = {}
        for step in self._steps:
            arrays, runner = [values[slot] for slot in step.inputs], step.runner
            if isinstance(runner, EngineCache):
                outputs = runner.run(job, arrays, map(bounds.get, step.inputs))
            elif isinstance(runner, Node):
                outputs = _on_host(runner.name, ops.evaluate, runner, job.to_host(arrays))
            elif self._services is None:
                outputs = _on_host(runner.name, runner.on_host, arrays)
            else:
                outputs, shapes = self._run_plugin(self._services, job, runner, step, arrays)
                bounds.update(zip(step.outputs, shapes))
            values[step.outputs.start : step.outputs.stop] = outputs
            for slot in step.last_reads:
                values[slot] = None
        return values

    def _run_plugin(
        self, services: Services, job: StreamScope, plugin: PluginNode, step: _Step, arrays: list[Any]
    ) -> tuple[list[Any], list[Shape]]:
        for position, slot in enumerate(step.inputs):
            if self._initial[slot] is not None:
                if slot not in self._uploaded:
                    self._uploaded[slot] = job.to_device(self._initial[slot])
                arrays[position] = self._uploaded[slot]
        try:
            answer = services.backend.run_plugin(job, plugin, arrays, step.writable)
        except Unsupported as error:
            raise Fallback(PLUGIN_DECLINED, str(error), plugin.name) from error
        services.monitor.count("plugin_calls")
        return answer

    def _results(self, job: StreamScope, values: list[Any], on_device: bool) -> list[Any]:
        arrays = [values[slot] for slot in self._fetches]
        if not on_device:
            hosted = job.to_host(arrays)
            return [np.array(copy) if copy is array else copy for copy, array in zip(hosted, arrays)]
        for position in self._shared_results:
            arrays[position] = job.copy(arrays[position])
        return arrays


def _on_host(name: str, run: Callable[..., list[Any]], *arguments: Any) -> list[Any]:
    try:
        return run(*arguments)
    except (ops.CannotEvaluate, Unsupported) as error:
        raise FallbackError(f"node {name!r} cannot run without TensorFlow: {error}") from error
