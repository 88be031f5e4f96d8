"""What the page's script draws: each graph's nodes, and a tree that groups them by engine and by place."""

from collections.abc import Mapping
from typing import Any

from passes.cli.page.folding import Tree, fold
from passes.cli.terminal import printable
from passes.ir import DType, Function, Graph, Model, Node, ShapeAttr, Value
from passes.ir.semantics import ARG, CONTROL_RET, NEXT_ITERATION, PLACEHOLDER, RETVAL
from passes.ir.shape import format_shape
from passes.ir.text import format_attrs
from passes.ops import infer_shapes
from passes.trt.engines.node import is_engine

Json = Mapping[str, Any]

_BOUNDARY_NAMES = {ARG: "argument", RETVAL: "result"}
# This many inputs, and as many outputs, stay outside the folded groups.
_MAX_ENDS = 6


def describe_graphs(model: Model, report: Json) -> list[Json]:
    """The function of an engine is no graph of its own: its nodes show in place of the call."""
    bodies = {
        node: model.functions[name]
        for graph in model.graphs
        for node in filter(is_engine, graph)
        for name in node.callees
        if name in model.functions
    }
    reasons: dict[tuple[str, str], list[str]] = {}
    for entry in report.get("unconverted", ()):
        for name in entry["nodes"]:
            reasons.setdefault((entry["op"], name), []).append(entry["reason"])
    engines = {engine["name"]: engine for engine in report.get("engines", ())}
    for graph in model.graphs:
        infer_shapes(graph)
    hidden = set(bodies.values())
    return [
        _Picture(graph, bodies, engines).describe(reasons) for graph in model.graphs if graph not in hidden
    ]


class _Picture:
    def __init__(self, graph: Graph, bodies: Mapping[Node, Function], engines: Mapping[str, Json]) -> None:
        self._graph, self._engines = graph, engines
        # The value that each argument or result of an engine stands for, and the node for each call.
        self._aliases: dict[Value, Value] = {}
        self._stand_ins: dict[Node, Node] = {}
        # After a dry run, an engine is only a list of names.
        planned = {
            name: engine["name"]
            for engine in engines.values()
            if engine["graph"] == graph.name and engine["name"] not in graph.model.functions
            for name in engine["nodes"]
        }
        self._engine_of: dict[Node, str | None] = {}
        for node in graph.sorted_nodes():
            if (body := bodies.get(node)) is not None and (inner := [*filter(_is_drawn, body.body)]):
                self._aliases.update([*zip(body.arguments, node.inputs), *zip(node.outputs, body.results)])
                self._stand_ins[node] = inner[-1]
                self._engine_of.update(dict.fromkeys(inner, body.name))
            elif _is_drawn(node):
                self._engine_of[node] = planned.get(node.name)
        self._numbers = {node: number for number, node in enumerate(self._engine_of)}

    def describe(self, reasons: Mapping[tuple[str, str], list[str]]) -> Json:
        nodes = [self._node(node) for node in self._numbers]
        precisions = {name: _precisions(engine) for name, engine in self._engines.items()}
        for (node, engine), entry in zip(self._engine_of.items(), nodes):
            if engine is not None and (precision := precisions.get(engine, {}).get(node.name)):
                entry["precision"] = printable(precision)
            if engine is None and (found := reasons.get((node.written_op, node.name))):
                # The report does not tell apart namesakes in different functions.
                entry["reason"] = printable("; or ".join(dict.fromkeys(found)))
        return {"name": printable(self._graph.name), "nodes": nodes, "tree": self._tree(nodes)}

    def _node(self, node: Node) -> dict[str, Any]:
        inputs = [self._resolved(value) for value in node.inputs]
        waits = [self._stand_ins.get(source, source) for source in node.control_inputs]
        is_input = node.written_op in (*PLACEHOLDER, ARG) and node.output.dtype is not DType.RESOURCE
        entry = {
            "name": printable(node.attrs["name"] if node.op == RETVAL and node.graph.name else node.name),
            "op": _BOUNDARY_NAMES.get(node.op) or printable(node.written_op),
            "role": "input" if is_input else "output" if node.is_pinned or node.op == RETVAL else "",
            "types": [_type(value) for value in (node.inputs if node.op == RETVAL else node.outputs)],
            "reads": self._drawn([value.node for value in inputs]),
            "waits": self._drawn(waits),
            "constants": [_type(value) for value in inputs if value.node not in self._numbers],
            "attrs": [] if node.op in _BOUNDARY_NAMES else format_attrs(node),
            "calls": [*map(printable, node.callees)],
            "device": printable(node.device),
        }
        return {key: value for key, value in entry.items() if value}

    def _resolved(self, value: Value) -> Value:
        while value in self._aliases:
            value = self._aliases[value]
        return value

    def _drawn(self, nodes: list[Node]) -> list[int]:
        return [self._numbers[node] for node in dict.fromkeys(nodes) if node in self._numbers]

    def _tree(self, nodes: list[dict[str, Any]]) -> Json:
        """A node's number, or `{"members": trees}` with the `engine` and its `detail` if it is one."""
        sources = [
            [
                each
                for each in (*entry.get("reads", ()), *entry.get("waits", ()))
                if nodes[each]["op"] not in NEXT_ITERATION
            ]
            for entry in nodes
        ]
        # An engine takes part in the outer order as one unit, under the number of its first node.
        engines = list(self._engine_of.values())
        first: dict[str, int] = {}
        units = [
            number if name is None else first.setdefault(name, number) for number, name in enumerate(engines)
        ]
        members: dict[int, list[int]] = {}
        for number, unit in enumerate(units):
            members.setdefault(unit, []).append(number)

        def described(tree: Tree, is_outer: bool) -> Json | int:
            if isinstance(tree, list):
                return {"members": [described(each, is_outer) for each in tree]}
            if not is_outer or (name := engines[tree]) is None:
                return tree
            inner = [described(each, False) for each in fold({each: sources[each] for each in members[tree]})]
            return {"members": inner, "engine": printable(name), "detail": _detail(self._engines.get(name))}

        outer = {
            unit: [units[source] for each in group for source in sources[each] if units[source] != unit]
            for unit, group in members.items()
        }
        read = {source for each in outer.values() for source in each}
        ends = [unit for unit in outer if engines[unit] is None and "role" in nodes[unit]]
        inputs = [unit for unit in ends if not outer[unit]][:_MAX_ENDS]
        outputs = [unit for unit in ends if outer[unit] and unit not in read][:_MAX_ENDS]
        middle = fold({unit: outer[unit] for unit in outer if unit not in inputs + outputs})
        return {"members": [described(each, True) for each in (*inputs, *middle, *outputs)]}


def _is_drawn(node: Node) -> bool:
    """Constants show with their readers."""
    if node.op == "Const":
        return node.is_pinned or not node.output.is_used
    return node.op != CONTROL_RET


def _type(value: Value) -> str:
    dims = ShapeAttr.of(value.shape).dims
    return f"{value.dtype}{'' if dims is None else format_shape(dims)}"


def _precisions(engine: Json) -> dict[str, str]:
    """By node name, where there is more to say than the engine's precision."""
    kept = {
        name: f"{each['precision']}: {each['reason']}" for each in engine["kept"] for name in each["nodes"]
    }
    return dict.fromkeys(engine["int8_nodes"], "int8") | kept


def _detail(engine: Json | None) -> str:
    return "" if engine is None else f"{engine['precision']}, {engine['share']:.1%} of the arithmetic"
