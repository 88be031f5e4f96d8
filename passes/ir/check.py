"""Finding what is malformed in a model, without TensorFlow."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from passes.ir.attrs import FunctionRef
from passes.ir.dtypes import DType
from passes.ir.errors import GraphpassError
from passes.ir.graph import Graph
from passes.ir.guards import forward_predecessors
from passes.ir.model import Model
from passes.ir.node import FED, Node, Value
from passes.ir.opdefs import OpDef
from passes.ir.semantics import ARG, CALL, CASE, CONTROL_RET, ENTER, EXIT, IF, RETVAL, WHILE
from passes.ir.tensor import Tensor


class Fault(NamedTuple):
    """`problem` does not depend on the node's name, so it can be recognized after a renaming."""

    place: str
    problem: str

    def __str__(self) -> str:
        return f"{self.place}: {self.problem}"


def find_faults(model: Model) -> Iterator[Fault]:
    """Broken edges, cycles, mixed loop frames, and nodes that disagree with their op or function."""
    for graph in model.graphs:
        where = f" of function {graph.name!r}" if graph.name else ""
        faults = [(node, problem) for node in graph for problem in node_problems(node)]
        try:
            faults += _mixed_frames(graph)
        except GraphpassError as error:
            yield Fault(f"{error}{where}", "a cycle")
        yield from (Fault(f"node {node.name!r}{where}", problem) for node, problem in faults)
    graph = model.graph
    for name in (*graph.inputs, *graph.outputs, *graph.targets):
        if name.partition(":")[0] not in graph:
            yield Fault(f"node {name!r}", "it is fed or fetched, but gone")
    for name in model.endpoints:
        if name not in model.functions and name not in model.templates:
            yield Fault(f"function {name!r}", "it is called from outside, but gone")


def node_problems(node: Node) -> Iterator[str]:
    if any(source.is_removed or source.graph is not node.graph for source in node.predecessors):
        yield "it reads a node that is not in its graph"
    if any((node, position) not in value.uses for position, value in enumerate(node.inputs)):
        yield "an input does not list it as a reader"
    if any(value not in value.node.outputs[value.index : value.index + 1] for value in node.inputs):
        yield "it reads an output that no longer exists"
    if node.op == RETVAL:
        yield from _mismatch("its input", node.inputs, [node.attrs["T"]])
    elif node.op not in (ARG, CONTROL_RET, FED) and (definition := node.definition) is not None:
        yield from _against_definition(node, definition)
    yield from _against_functions(node)


def _against_definition(node: Node, definition: OpDef) -> Iterator[str]:
    if missing := definition.required.difference(node.attrs):
        yield f"{node.op} lacks the attribute {min(missing)!r}"
        return
    wanted = [dtype for arg in definition.inputs for dtype in definition.arg_types(arg, node.attrs) or ()]
    yield from _mismatch(f"the inputs of {node.op}", node.inputs, wanted)
    yield from _mismatch(f"the outputs of {node.op}", node.outputs, definition.output_types(node.attrs) or ())
    for attr in definition.proto.attr:
        allowed, value = attr.allowed_values.list.type, node.attrs.get(attr.name)
        if allowed and type(value) is DType and value.base not in allowed:
            yield f"{node.op} does not allow {attr.name}={value}"
        words = [word.decode() for word in attr.allowed_values.list.s]
        if words and type(value) is str and value not in words:
            yield f"{node.op} takes {attr.name} from {words}, not {value!r}"
        if type(value) in (int, float, str, tuple) and (type(value) is tuple) != attr.type.startswith("list"):
            yield f"the attribute {attr.name!r} of {node.op} must be of type {attr.type}"
    for arg in definition.inputs:
        count, least = node.attrs.get(arg.number_attr), definition.minimums.get(arg.number_attr, 0)
        if type(count) is int and count < least:
            yield f"{node.op} takes at least {least} inputs as {arg.name!r}, not {count}"
    yield from filter(None, map(definition.misspelling, node.attrs))
    tensor = node.attrs.get("value")
    if node.op == "Const" and isinstance(tensor, Tensor) and tensor.dtype is not node.output.dtype:
        yield f"a Const of {node.output.dtype} holds {tensor.dtype}"


def _against_functions(node: Node) -> Iterator[str]:
    model = node.graph.model
    for name in node.callees:
        if name and name not in model.functions and name not in model.templates and node.op in _FUNCTIONAL:
            yield f"it calls {name!r}, which the library lacks"
    for reference, arguments, results in _calls(node):
        if (function := model.functions.get(getattr(reference, "name", ""))) is not None:
            yield from _mismatch("the arguments of its call", arguments, _types(function.arguments))
            if results is not None:
                yield from _mismatch("the results of its call", results, _types(function.results))


_FUNCTIONAL = CALL | IF | CASE | WHILE


def _calls(node: Node) -> list[tuple[FunctionRef | None, Sequence[Value], Sequence[Value] | None]]:
    """Each function that the node runs, with the values that go in and that come out."""
    attrs, inputs, outputs = node.attrs, node.inputs, node.outputs
    if node.op in CALL:
        return [(attrs.get("f"), inputs, outputs)]
    if node.op in WHILE:
        return [(attrs.get("body"), inputs, outputs), (attrs.get("cond"), inputs, None)]
    if node.op in IF or node.op in CASE:
        branches = attrs.get("branches") or (attrs.get("then_branch"), attrs.get("else_branch"))
        return [(branch, inputs[1:], outputs) for branch in branches]
    return [(FunctionRef(node.op), inputs, outputs)] if node.op in node.graph.model.functions else []


def _types(values: Sequence[Value]) -> list[DType]:
    return [value.dtype for value in values]


def _mismatch(what: str, values: Sequence[Value], wanted: Sequence[DType]) -> Iterator[str]:
    found = _types(values)
    if len(found) != len(wanted) or any(a and b and a.base is not b.base for a, b in zip(found, wanted)):
        yield f"{what} should be ({', '.join(map(str, wanted))}), not ({', '.join(map(str, found))})"


def _mixed_frames(graph: Graph) -> list[tuple[Node, str]]:
    """All that a node waits for must be in one TensorFlow 1 loop frame."""
    faults: list[tuple[Node, str]] = []
    frames: dict[Node, tuple[str, ...]] = {}
    for node in graph.sorted_nodes():
        inherited = {frames.get(source, ()) for source in forward_predecessors(node)}
        if len(inherited) > 1:
            faults.append((node, "its inputs are in different loop frames"))
        frame = max(sorted(inherited), key=len, default=())
        if node.written_op in ENTER:
            frame += (str(node.attrs.get("frame_name")),)
        frames[node] = frame[:-1] if node.written_op in EXIT else frame
    return faults
