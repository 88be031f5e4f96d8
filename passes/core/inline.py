"""Replace calls by the bodies of their functions."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from passes.ir import DType, Function, Graph, Model, Node
from passes.ir.guards import guard_of
from passes.ir.library import (
    IMPLEMENTS,
    called_function,
    functions_named_in,
    is_marked,
    is_seeded,
    nodes_that_must_run,
)
from passes.ir.semantics import CALL, CONTROL_FLOW, is_known_by_name, is_protected
from passes.ir.splice import splice
from passes.manager import Context, register_pass

_REQUESTS_TO_STAY = ("_noinline", "_XlaMustCompile", "_XlaCompile", IMPLEMENTS)
_FORWARDING = frozenset({"Identity", "IdentityN", "NoOp", "Const"})
# A body this small costs about as much as the call.
_SMALL_BODY = 8


@register_pass("inline")
@dataclass(frozen=True)
class Inline:
    """Replace calls by the bodies of their functions.

    Effects keep their order, and the body is dead, or in a loop, whenever the call was. Calls stay if
    they stand for an engine, recurse, involve a TPU cluster or share state that lives in the function,
    or if the copies of a function would add more than `max-nodes` nodes. `force` also inlines functions
    marked `_noinline`, compiled by XLA, or with a version for each device; without it, only a lone
    Conv2D leaves XLA. A SavedModel's endpoint is not copied into the main graph or into a function that
    only forwards to it.

    Example: `PartitionedCall(x, f=dense)` becomes the MatMul and BiasAdd of `dense`.
    """

    max_nodes: int = 20_000
    force: bool = False

    def run(self, model: Model, context: Context) -> None:
        if not model.functions:
            return
        roots = [*functions_named_in(model.graph), *model.endpoints]
        obstacles = self._obstacles(model, roots)
        # Callers go first, so that each node is copied once however deeply it is nested.
        graphs: list[Graph] = [model.graph]
        seen: set[str] = set()
        for graph in graphs:
            self._inline_calls(graph, obstacles, context)
            for name in [*functions_named_in(graph), *(model.endpoints if graph is model.graph else ())]:
                if name in model.functions and name not in seen:
                    seen.add(name)
                    graphs.append(model.functions[name])

    def _inline_calls(self, graph: Graph, obstacles: dict[str, str | None], context: Context) -> None:
        model = graph.model
        if not any(_is_call(node) for node in graph):
            return
        keeps_endpoints = not isinstance(graph, Function) or _only_forwards(graph)
        frames = {node.attrs.get("frame_name", "") for node in graph.find("Enter", "RefEnter")}
        calls = deque(node for node in graph.sorted_nodes() if _is_call(node))
        while calls:
            call = calls.popleft()
            function = None if call.is_removed else called_function(call)
            if function is None or is_marked(call) or (keeps_endpoints and function.name in model.endpoints):
                continue
            if reason := self._obstacle_at(call, function) or obstacles.get(
                function.name, "it is unreachable"
            ):
                context.declined("inline", reason)
                continue
            name = call.name
            calls.extendleft(reversed([node for node in splice(call, function, frames) if _is_call(node)]))
            context.fired("inline", name)

    def _obstacle_at(self, call: Node, function: Function) -> str | None:
        if is_protected(call):
            return "the call is part of a TPU cluster"
        return "the call asks to stay" if self._asks_to_stay(call.attrs, function) else None

    def _asks_to_stay(self, attrs: Mapping[str, Any], function: Function) -> bool:
        if self.force or not any(attrs.get(key) for key in _REQUESTS_TO_STAY):
            return False
        return not (function.attrs.get("_XlaMustCompile") and _is_lone_convolution(function))

    def _obstacles(self, model: Model, roots: list[str]) -> dict[str, str | None]:
        """For each function in use, why it must stay one, if it must."""
        order = model.reachable_functions(roots)
        callees = {name: model.callees_of(name) for name in order}
        call_counts = Counter([*roots, *(callee for names in callees.values() for callee in names)])
        # Callees come first, so a function that is named before its turn closes a cycle.
        turn = {name: position for position, name in enumerate(order)}
        recursive = {each for name in order for each in callees[name] if turn.get(each, -1) >= turn[name]}
        obstacles: dict[str, str | None] = {}
        inlined_size: dict[str, int] = {}
        for name in order:
            if (function := model.functions.get(name)) is None:
                continue
            size = len(function) + sum(inlined_size.get(callee, 0) for callee in callees[name])
            if name in recursive:
                obstacles[name] = "the function is recursive"
            elif size > _SMALL_BODY and size * (call_counts[name] - 1) > self.max_nodes:
                obstacles[name] = "the copies would exceed max-nodes"
            elif self._asks_to_stay(function.attrs, function):
                obstacles[name] = "the function asks to stay"
            else:
                obstacles[name] = _obstacle_in(function)
            if obstacles[name] is None:
                inlined_size[name] = size
        _keep_shared_generators(model, order, callees, call_counts, obstacles)
        return obstacles


def _is_call(node: Node) -> bool:
    return node.op in CALL or node.op in node.graph.model.functions


def _only_forwards(function: Function) -> bool:
    return sum(node.op not in _FORWARDING for node in function.body) == 1


def _is_lone_convolution(function: Function) -> bool:
    """Keras compiles each grouped convolution for its gradient's sake; the op itself runs anywhere."""
    convolutions = function.find("Conv2D")
    return (
        len(convolutions) == 1
        and _only_forwards(function)
        and convolutions[0].output.dtype is DType.FLOAT32
        and convolutions[0].attr("data_format") == "NHWC"
        and set(convolutions[0].attr("dilations")) == {1}
    )


def _obstacle_in(function: Function) -> str | None:
    body = function.body
    if any(map(is_protected, body)):
        return "the function holds TPU ops"
    if any(node.definition is not None and is_known_by_name(node) for node in body):
        return "the function holds state under the name of a node"
    if any(node.definition is None and not _is_call(node) and node.outputs for node in body):
        return "the order of the outputs of an unknown op cannot be told"
    if any(node.op in CONTROL_FLOW for node in body):
        guards = [guard_of(node) for node in nodes_that_must_run(function)]
        if any(guard.conditional or guard.frames for guard in guards):
            return "an effect lies in a Switch's branch or loop"
    return None


def _keep_shared_generators(
    model: Model,
    order: list[str],
    callees: dict[str, list[str]],
    call_counts: Counter[str],
    obstacles: dict[str, str | None],
) -> None:
    """The calls of a function share its seeded random generators, whereas copies would repeat their draws."""
    repeated: set[str] = set()
    for name in reversed(order):
        if call_counts[name] > 1 or name in repeated:
            repeated.update([name, *callees[name]])
    for name in repeated & obstacles.keys():
        if any(map(is_seeded, model.functions[name])):
            obstacles[name] = obstacles[name] or "several calls share a seeded random generator"
