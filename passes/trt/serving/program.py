"""A signature, or part of one, as a schedule of engines, plugins and host steps: no TensorFlow."""

import contextlib
import functools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from passes.execute import variables
from passes.execute.schedule import (
    CallPath,
    NeedsTensorFlow,
    Run,
    Schedule,
    Scheduler,
    Step,
    nodes_for,
)
from passes.execute.variables import Handle, Variables
from passes.formats.variables.uses import VARIABLE_OPS
from passes.ir import Function, Graph, Node, Value, is_pure
from passes.ir.calls import plain_callee
from passes.ir.semantics import ARG, WHILE
from passes.ir.traversal import ancestors, descendants, reachable
from passes.ops import reproducibility, traits
from passes.trt.network.translate import SHAPE_OPS
from passes.trt.plugins import Unsupported
from passes.trt.plugins.launch import PluginNode
from passes.trt.runtime import DeviceArray, EngineError
from passes.trt.runtime.arrays import Shape
from passes.trt.segmentation.host_checks import BESIDE_ATTR, HOST_ATTR
from passes.trt.serving.backend import HostScope, StreamScope
from passes.trt.serving.cache import EngineCache
from passes.trt.serving.downloads import with_one_download
from passes.trt.serving.empty_inputs import EmptyWork
from passes.trt.serving.host_steps import CheckError, HostOpDeclined, HostStep, host_step
from passes.trt.serving.services import Services
from passes.trt.serving.shortcut import Shortcut, has_shortcut
from passes.trt.serving.statistics import PLUGIN_DECLINED, RUN_FAILED, Fallback

Accelerated = Mapping[Node, EngineCache | PluginNode]

_MOST_SHAPES_REMEMBERED = 4096
# A smaller variable travels with the other inputs of an engine.
_SMALLEST_RESIDENT_BYTES = 1 << 16
# In units of one small NumPy kernel: what TensorFlow must save to be worth loading, and what it adds to each
# call of an engine. A loop's trips are a guess.
_COST_OF_TENSORFLOW, _COST_OF_CALLBACK, _TRIPS = 48, 24, 8
_SLOW_IN_NUMPY = frozenset({*traits.CONVOLUTION, *traits.TRANSPOSED_CONVOLUTION})


class _Host(HostScope):
    def to_host(self, arrays: Sequence[Any]) -> list[Any]:
        """A variable may hold what an engine left on the GPU."""
        return [np.asarray(each) if type(each) is DeviceArray else each for each in arrays]


class _Run(Run):
    def __init__(self, scope: StreamScope, values: dict[str, Any]) -> None:
        self.scope, self.variables = scope, values
        # Arrays of other streams, which must outlive this call's work on the GPU.
        self.held: list[Any] = []
        # By id, each array whose size came from the data, and the largest shape that it could have had.
        self.bounds: dict[int, tuple[Any, Shape]] = {}

    def to_host(self, arrays: Sequence[Any]) -> Sequence[Any]:
        for array in arrays:
            if type(array) is not np.ndarray:
                return self.scope.to_host(arrays)
        return arrays

    def copy(self, array: Any) -> Any:
        return np.array(array) if type(array) is np.ndarray else self.scope.copy(array)


@dataclass
class _EngineStep:
    cache: EngineCache
    # Not the node, which becomes something else once TensorFlow is made to call the program.
    function: Function
    # The outputs that are fetched once for each set of shapes, and their values.
    size_flags: list[int]
    _known: dict[tuple[Shape, ...], Sequence[Any]] = field(default_factory=dict)

    def __call__(self, run: _Run, inputs: list[Any]) -> list[Any]:
        outputs = self._outputs(run, inputs)
        if self.size_flags:
            shapes = tuple([array.shape for array in inputs])
            if (flags := self._known.get(shapes)) is None:
                if len(self._known) >= _MOST_SHAPES_REMEMBERED:
                    self._known.clear()
                flags = self._known[shapes] = run.to_host([outputs[at] for at in self.size_flags])
            for at, flag in zip(self.size_flags, flags):
                outputs[at] = flag
        return outputs

    def _outputs(self, run: _Run, inputs: list[Any]) -> list[Any]:
        bounds = (run.bounds.get(id(array), (None, None))[1] for array in inputs)
        try:
            return self.cache.run(run.scope, inputs, bounds)
        except Fallback:
            if any(0 in array.shape for array in inputs):
                with contextlib.suppress(NeedsTensorFlow, HostOpDeclined):
                    results = self._on_empty_inputs(run, inputs)
                    return [run.scope.copy(each) for each in results]
            raise

    @functools.cached_property
    def _on_empty_inputs(self) -> Step:
        return EmptyWork().function_schedule(self.function, None)


@dataclass
class _Resident:
    """Keeps on the GPU an array that seldom changes: a constant, or a variable's value."""

    services: Services
    last: tuple[Any, Any] = (None, None)

    def __call__(self, array: Any) -> Any:
        given, uploaded = self.last
        if given is not array:
            with self.services.backend.scope() as scope:  # Finished before other calls' streams see it.
                uploaded = scope.to_device(array)
            self.last = array, uploaded
        return uploaded


@dataclass
class _PluginStep:
    plugin: PluginNode
    services: Services
    # The positions of the inputs that nothing else reads, and the constant inputs by position.
    writable: list[int] = field(default_factory=list)
    constants: dict[int, _Resident] = field(default_factory=dict)

    def __call__(self, run: _Run, inputs: list[Any]) -> list[Any]:
        for position, resident in self.constants.items():
            inputs[position] = resident(inputs[position])
        try:
            outputs, bounds = self.services.backend.run_plugin(run.scope, self.plugin, inputs, self.writable)
        except Unsupported as error:
            raise Fallback(PLUGIN_DECLINED, str(error), self.plugin.name) from error
        self.services.monitor.count("plugin_calls")
        run.bounds.update((id(x), (x, bound)) for x, bound in zip(outputs, bounds) if x.shape != bound)
        return outputs


@dataclass
class _SizeChecks:
    """A function that only checks the shapes of its arguments, and so runs once for each."""

    schedule: Schedule
    passed: set[tuple[Shape, ...]] = field(default_factory=set)

    def __call__(self, run: _Run, inputs: list[Any]) -> list[Any]:
        if (shapes := tuple([array.shape for array in inputs])) not in self.passed:
            self.schedule(run, inputs)
            if len(self.passed) >= _MOST_SHAPES_REMEMBERED:
                self.passed.clear()
            self.passed.add(shapes)
        return []


class Program(Scheduler):
    """Computes `fetches` from `feeds`. Raises NeedsTensorFlow.

    With no `services`, everything runs on the host: engines as their native functions and plugins by their
    references. `members` limits it to those nodes of the graph; what they wait for is the caller's concern.
    """

    def __init__(
        self,
        graph: Graph,
        feeds: Sequence[Value],
        fetches: Sequence[Value],
        accelerated: Accelerated,
        services: Services | None,
        *,
        state: Variables | None = None,
        members: Collection[Node] | None = None,
    ) -> None:
        super().__init__()
        self._accelerated, self._services, self._state = accelerated, services, state
        self._uses_device = self._reads_state = self._updates_state = False
        # The values that may be TensorFlow 1 references to variables.
        self._references: set[Value] = set()
        self._host_cost, self._trips = 0.0, 1
        nodes = self._engines_first(nodes_for(graph, feeds, fetches)) if members is None else members
        self._schedule = schedule = self.schedule(feeds, fetches, nodes)
        results, fresh = schedule.results, _fresh_slots(schedule)
        self._shared = [at for at, slot in enumerate(results) if slot not in fresh or slot in results[:at]]
        engines = [(x.step, x.outputs) for x in schedule.instructions if isinstance(x.step, _EngineStep)]
        flags = [outputs[at] for step, outputs in engines for at in step.size_flags]
        self._to_host, self._to_device = (
            with_one_download(schedule, len(feeds), flags, on_device) for on_device in (False, True)
        )
        self._shortcut = None
        first = schedule.instructions[0].step if schedule.instructions and members is None else None
        if services is not None and isinstance(first, _EngineStep) and has_shortcut(schedule, len(feeds)):
            self._shortcut = Shortcut(schedule, first.cache, services.backend)

    @property
    def is_slower_than_tensorflow(self) -> bool:
        """Whether it leaves so much to NumPy that TensorFlow would repay the cost of calling it."""
        return self._host_cost > _COST_OF_TENSORFLOW

    def nodes_of(self, function: Function) -> list[Node]:
        return self._engines_first(super().nodes_of(function))

    def _engines_first(self, nodes: list[Node]) -> list[Node]:
        """Then the checks, then the other host work that no engine waits for, all overlapping the GPU's."""
        checks = ancestors(node for node in nodes if node.op == "Assert" or HOST_ATTR in node.attrs)
        on_device = [node for node in nodes if node in self._accelerated or (node.callees and node.outputs)]
        awaited = ancestors(on_device if self._services else (), stop_at=lambda x: BESIDE_ATTR in x.attrs)
        return sorted(
            nodes, key=lambda node: (node not in awaited, node not in awaited and node not in checks)
        )

    def override(self, node: Node, path: CallPath) -> Step | None:
        if node.op in VARIABLE_OPS:
            return self._variable(node)
        step = self._accelerator(node)
        if step is None and (callee := plain_callee(node)) is not None and _only_checks_sizes(callee):
            cost = self._host_cost
            step, self._host_cost = _SizeChecks(self.function_schedule(callee, None)), cost
        if self._references.isdisjoint(node.inputs):
            return step
        # An Identity shares the variable's memory, so its readers see the updates that they wait for.
        if node.op in (*traits.PASS_THROUGH, "RefIdentity"):
            self._references.add(node.output)
            return lambda run, inputs: inputs
        takes_reference = node.op in variables.updating or node.op in variables.reading
        self._references.update(value for value in node.outputs if value.is_ref)
        return functools.partial(_dereferencing, step or self.usual_step(node, path), int(takes_reference))

    def _variable(self, node: Node) -> Step:
        if self._state is None or (handle := self._state.handle(node)) is None:
            raise NeedsTensorFlow(f"only TensorFlow can initialize variable {node.name!r}")
        self._reads_state = True
        self._references.update(value for value in node.outputs if value.is_ref)
        return lambda run, inputs: [handle]

    def _accelerator(self, node: Node) -> Step | None:
        runner, services = self._accelerated.get(node), self._services
        if services is None:
            if isinstance(runner, PluginNode):
                return HostStep(node, lambda node, run, *inputs: runner.on_host(inputs), range(0))
            return None
        if runner is None:
            return None
        self._uses_device = True
        self._host_cost -= self._trips * _COST_OF_CALLBACK
        if isinstance(runner, EngineCache):
            return _EngineStep(runner, node.graph.model.functions[node.attr("f").name], _size_flags(node))
        return _PluginStep(runner, services)

    def control_step(self, node: Node) -> Step:
        outer = self._trips
        self._trips *= _TRIPS if node.op in WHILE else 1
        step, self._trips = super().control_step(node), outer
        return step

    def kernel(self, node: Node, path: CallPath) -> Step:
        self._updates_state |= node.op in variables.updating
        is_weight = node.op == "ReadVariableOp" and all(x in self._accelerated for x in node.output.users)
        if is_weight and self._services is not None:
            return functools.partial(_read_onto_device, _Resident(self._services))
        self._host_cost += math.inf if node.op in _SLOW_IN_NUMPY else self._trips
        return host_step(node)

    def finish(self, schedule: Schedule) -> None:
        reads = Counter(chain(schedule.results, *(each.inputs for each in schedule.instructions)))
        fresh = _fresh_slots(schedule)
        for each in schedule.instructions:
            if isinstance(each.step, _PluginStep):
                for position, slot in enumerate(each.inputs):
                    if schedule.initial[slot] is not None:
                        each.step.constants[position] = _Resident(each.step.services)
                    elif reads[slot] == 1 and slot in fresh:
                        each.step.writable.append(position)

    def __call__(
        self, inputs: Sequence[Any], on_device: bool = False, wanted: Sequence[int] | None = None
    ) -> list[Any]:
        """The results, or those at the `wanted` positions. They share memory with nothing.

        Raises CheckError; or Fallback or HostOpDeclined, and then it has changed no variable.
        """
        try:
            if (shortcut := self._shortcut) is not None and (
                results := (shortcut.on_device if on_device else shortcut.on_host)(inputs, wanted)
            ):
                return results
            if self._state is None or not self._reads_state:
                return self._call(inputs, on_device, wanted, {})
            if not self._updates_state:
                return self._call(inputs, on_device, wanted, self._state.snapshot())
            with self._state.transaction(kept_despite=CheckError) as values:
                return self._call(inputs, on_device, wanted, values)
        except EngineError as error:  # The GPU reports some failures only when it is waited for.
            raise Fallback(RUN_FAILED, str(error)) from error

    def _call(
        self, inputs: Sequence[Any], on_device: bool, wanted: Sequence[int] | None, values: dict[str, Any]
    ) -> list[Any]:
        with reproducibility.waived():
            if self._services is None or not (self._uses_device or on_device):
                return self._run(_Run(_Host(), values), inputs, False, wanted)
            with self._services.backend.scope() as scope:
                run = _Run(scope, values)  # Lives until the scope has waited for the GPU.
                return self._run(run, inputs, on_device, wanted)

    def _run(
        self, run: _Run, inputs: Sequence[Any], on_device: bool, wanted: Sequence[int] | None
    ) -> list[Any]:
        scope, shared = run.scope, self._shared
        arrays = (self._to_device if on_device else self._to_host)(run, [*map(scope.accept, inputs)])
        if self._references:
            arrays = _dereferenced(run, arrays)
        if wanted is not None:
            arrays, shared = [arrays[at] for at in wanted], [n for n, at in enumerate(wanted) if at in shared]
        if on_device:
            for at in shared:
                arrays[at] = arrays[at].copy() if arrays[at].dtype == object else scope.copy(arrays[at])
            return arrays
        hosted = list(run.to_host(arrays))
        for at in shared:
            if hosted[at] is arrays[at]:
                hosted[at] = np.array(arrays[at])
        return hosted


def _is_on_device(step: Step) -> bool:
    return isinstance(step, _EngineStep | _PluginStep)


def _fresh_slots(schedule: Schedule) -> set[int]:
    """Those in memory of their own. What any other step gives may be a view of its input."""
    return {slot for each in schedule.instructions if _is_on_device(each.step) for slot in each.outputs}


def _size_flags(node: Node) -> list[int]:
    """The outputs of an engine that only Asserts read, and that follow from the shapes of its inputs."""
    function = plain_callee(node)
    asserted = [y.index for y in node.outputs if y.uses and all(x.op == "Assert" for x in y.users)]
    if function is None or not asserted:
        return []
    # Outside its loops and branches, no size in an engine depends on values.
    on_values = reachable(
        function.argument_nodes, lambda x: (y for y in x.successors if y.op not in SHAPE_OPS)
    )
    on_values |= descendants(
        each for each in function if each.callees or not (each.op == ARG or is_pure(each))
    )
    return [
        at for at in asserted if function.results[at].node not in on_values and not node.outputs[at].is_output
    ]


def _only_checks_sizes(function: Function) -> bool:
    is_blind = all(user.op in SHAPE_OPS for value in function.arguments for user in value.users)
    return is_blind and not function.results and all(x.op == "Assert" or is_pure(x) for x in function.body)


def _read_onto_device(resident: _Resident, run: _Run, inputs: list[Any]) -> list[Any]:
    value = run.variables[inputs[0].name]
    if type(value) is np.ndarray and value.nbytes >= _SMALLEST_RESIDENT_BYTES:
        run.held.append(value := resident(value))
    return [value]


def _dereferenced(run: Run, inputs: Sequence[Any]) -> list[Any]:
    return [run.variables[x.name] if type(x) is Handle else x for x in inputs]


def _dereferencing(step: Step, skipped: int, run: Run, inputs: list[Any]) -> Sequence[Any]:
    return step(run, [*inputs[:skipped], *_dereferenced(run, inputs[skipped:])])
