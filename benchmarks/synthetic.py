"""GraphDefs of many small nodes, in shapes that tempt an optimizer into superlinear work.

Each is fed at `x` (and `flag`) and fetched at `y`, and TensorFlow can run it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passes.ir import DType, FunctionRef, ShapeAttr, Tensor
from passes.ir.attrs import encode_attr, normalize_attr
from passes.ir.schema import GraphDef, Proto

OUTPUT = "y"

_FLOAT = DType.FLOAT32


class _Nodes:
    def __init__(self, nodes: Proto) -> None:
        self.nodes = nodes

    def add(self, op: str, *inputs: str, name: str = "", **attrs: Any) -> str:
        node = self.nodes.add(name=name or f"n{len(self.nodes)}", op=op, input=inputs)
        for key, value in attrs.items():
            node.attr[key].CopyFrom(encode_attr(normalize_attr(value)))
        return str(node.name)

    def floats(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self.add(op, *inputs, T=_FLOAT, **attrs)

    def constant(self, value: Any, *control_inputs: str) -> str:
        tensor = Tensor.of(value)
        return self.add("Const", *control_inputs, value=tensor, dtype=tensor.dtype)

    def total(self, terms: Sequence[str]) -> str:
        return self.floats("AddN", *terms, N=len(terms))


def _chain(graph: Proto, add: _Nodes, size: int) -> str:
    """One long path, with something to fold, merge and remove at every step."""
    value = "x"
    while len(graph.node) < size:
        scale = add.floats("Neg", add.constant(np.float32(len(graph.node) + 2)))
        value = add.floats("Identity", add.floats("Mul", value, scale))
        value = add.floats("AddV2", add.floats("Tanh", value), add.floats("Tanh", value))
        value = add.floats("Sub", value, add.constant(np.float32(0.5)))
    return value


def _fan(graph: Proto, add: _Nodes, size: int) -> str:
    """One tensor with very many readers, and one node with very many inputs."""
    terms = []
    while len(graph.node) < size:
        shifted = add.floats("Sub", add.floats("Identity", "x"), add.constant(np.float32(len(graph.node))))
        terms.append(add.floats("Identity", add.floats("Tanh", shifted)))
    return add.total(terms)


def _functions(graph: Proto, add: _Nodes, size: int) -> str:
    """Many small functions: half are called, half are the branches of an If."""
    value = "x"
    for number in range(0, size * 3 // 14, 3):
        called, then, other = (_function(graph, number + offset) for offset in range(3))
        types: dict[str, Any] = {"Tin": [_FLOAT], "Tout": [_FLOAT]}
        value = add.add("PartitionedCall", value, f=called, **types)
        value = add.add(
            "StatelessIf", "flag", value, then_branch=then, else_branch=other, Tcond=DType.BOOL, **types
        )
    return value


def _function(graph: Proto, number: int) -> FunctionRef:
    function = graph.library.function.add(signature={"name": f"f{number}"})
    function.signature.input_arg.add(name="a", type=_FLOAT)
    function.signature.output_arg.add(name="b", type=_FLOAT)
    add = _Nodes(function.node_def)
    shifted = add.floats("Sub", "a", f"{add.constant(np.float32(number + 1))}:output:0")
    function.ret["b"] = add.floats("Identity", f"{add.floats('Tanh', f'{shifted}:z:0')}:y:0") + ":output:0"
    return FunctionRef(function.signature.name)


def _checks(graph: Proto, add: _Nodes, size: int) -> str:
    """A path with effects and control edges, most of them implied."""
    value = earlier = "x"
    while len(graph.node) < size:
        check = add.floats("CheckNumerics", value, message="bad")
        barrier = add.add("NoOp", f"^{check}", f"^{earlier}")
        held = add.floats("Identity", value, f"^{barrier}")
        earlier, value = check, add.floats("Sub", held, add.constant(np.float32(0.5), f"^{check}"))
    return value


def _branches(graph: Proto, add: _Nodes, size: int) -> str:
    """A path of TensorFlow 1 conditionals, every other one with a constant predicate."""
    value = "x"
    while len(graph.node) < size:
        for predicate in ("flag", add.constant(True)):
            switch = add.floats("Switch", value, predicate)
            pivot = add.floats("Identity", f"{switch}:1")
            taken = add.floats("Sub", pivot, add.constant(np.float32(0.5), f"^{pivot}"))
            value = add.floats("Merge", add.floats("Tanh", switch), taken, N=2)
    return value


SHAPES: dict[str, Callable[[Proto, _Nodes, int], str]] = {
    "chain": _chain,
    "fan": _fan,
    "functions": _functions,
    "checks": _checks,
    "branches": _branches,
}


def graph_of(shape: str, size: int) -> bytes:
    """A serialized GraphDef of about `size` nodes, those of functions included."""
    graph = GraphDef(versions={"producer": 1994})
    add = _Nodes(graph.node)
    add.add("Placeholder", name="x", dtype=_FLOAT, shape=ShapeAttr((None, 4)))
    add.add("Placeholder", name="flag", dtype=DType.BOOL, shape=ShapeAttr(()))
    add.floats("Identity", SHAPES[shape](graph, add, size), name=OUTPUT)
    return bytes(graph.SerializeToString())
