"""A whole model: the main graph, its functions, and what the file said about using them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import DTypeLike

from passes.ir import interface
from passes.ir.attrs import decode_attr, functions_named
from passes.ir.dtypes import DType
from passes.ir.errors import GraphpassError
from passes.ir.function import Function
from passes.ir.graph import Graph
from passes.ir.node import Node, Value
from passes.ir.schema import GraphDef, Proto
from passes.ir.shape import Dim
from passes.ir.tensor import Tensor
from passes.ir.text import model_lines


@dataclass(frozen=True)
class Signature:
    """A way to call the model: the tensor name of each input and output, by key."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class Origin(Protocol):
    """The format that a model came from. It holds whatever the IR does not model."""

    def save(self, model: Model, path: str | os.PathLike[str], force: bool) -> None: ...

    def to_graph_def(self, model: Model) -> Any: ...

    @property
    def stores_signatures(self) -> bool: ...


class Model:
    """What `passes.load` returns and passes edit. It prints with one line for each node.

    Where a method takes a `signature`, that defaults to the only one or to `serving_default`. In a GraphDef,
    the key of an input or output is the name of its node.
    """

    def __init__(self) -> None:
        self.graph = Graph(self)
        self.functions: dict[str, Function] = {}
        # Functions with type parameters, kept as the FunctionDefs that they came as.
        self.templates: dict[str, Proto] = {}
        # The GraphDef without its nodes and functions: versions, gradients, unknown fields.
        self.header: Proto = GraphDef()
        self.signatures: dict[str, Signature] = {}
        # Functions called from outside the graph; they keep their names, arguments and results. Each has
        # the main graph's node (None if unknown) for the trailing arguments that the loader supplies.
        self.endpoints: dict[str, list[str | None]] = {}
        # The stored value of each variable, by the name of its node in the main graph.
        self.variables: dict[str, Tensor] = {}
        # Files that travel with the model, such as engine plans, by name. Each is read on demand.
        self.attachments: dict[str, Callable[[], bytes | memoryview]] = {}
        # What a pass leaves for a later one. It is copied with the model, and never saved.
        self.metadata: dict[str, Any] = {}
        # Whether a pass made it for its own use, as `build-engines` copies each segment. It may then hold
        # ops that TensorFlow lacks.
        self.is_private = False
        self.origin: Origin | None = None
        # False once the main graph has been made to compute something that the endpoints do not.
        self.endpoints_match_graph = True
        # `signatures` as `pin_signatures` last saw them.
        self.pinned_signatures: dict[str, Signature] = {}
        # The version at which each analysis ran, and its result.
        self.analyses: dict[str, tuple[int, Any]] = {}
        # While set, it sees each `Graph.replace` first, and may raise or refuse.
        self.vet_replacement: Callable[[Node, Sequence[Value | None]], bool] | None = None
        # Whether an effect is reached only through an operand of a lowered branch or loop.
        self._has_exposed_effects = False
        self._library_edits = 0

    def __str__(self) -> str:
        return "\n".join(model_lines(self))

    @property
    def graphs(self) -> list[Graph]:
        """The main graph and every function."""
        return [self.graph, *self.functions.values()]

    @property
    def node_count(self) -> int:
        """In the main graph and all functions."""
        return sum(map(len, self.graphs))

    @property
    def version(self) -> int:
        """Grows with every edit of any graph or of the library."""
        return self._library_edits + sum(graph.version for graph in self.graphs)

    @property
    def producer(self) -> int:
        """The GraphDef version of the TensorFlow that wrote it; 0 if the file does not say."""
        return int(self.header.versions.producer)

    def touch(self) -> None:
        """Record an edit that is in no graph."""
        self._library_edits += 1

    def pin_signatures(self) -> None:
        """Bring the main graph's inputs and outputs in step with edits to `signatures`."""
        interface.pin_signatures(self)

    def input(self, key: str | None = None, *, signature: str | None = None) -> Value:
        """The input with that key, or the only one."""
        self.graph.update_shapes()
        return interface.find(self, "inputs", key, signature)

    def output(self, key: str | None = None, *, signature: str | None = None) -> Value:
        """The output with that key, or the only one."""
        self.graph.update_shapes()
        return interface.find(self, "outputs", key, signature)

    def add_input(
        self,
        key: str,
        dtype: DType | DTypeLike,
        shape: Iterable[Dim | None] | None = None,
        *,
        signature: str | None = None,
    ) -> Value:
        """Add a placeholder to the signature. None is an unknown size, or an unknown rank."""
        return interface.add_input(self, key, DType.of(dtype), shape, signature)

    def add_output(self, key: str, value: Value, *, signature: str | None = None) -> None:
        """Add a value of the main graph to the signature."""
        interface.add_output(self, key, value, signature)

    def rename_input(self, old: str, new: str, *, signature: str | None = None) -> None:
        """Give an input another key."""
        interface.rename(self, "inputs", old, new, signature)

    def rename_output(self, old: str, new: str, *, signature: str | None = None) -> None:
        """Give an output another key."""
        interface.rename(self, "outputs", old, new, signature)

    def remove_input(self, key: str, *, signature: str | None = None) -> None:
        """Remove an input that no output of the signature needs."""
        interface.remove(self, "inputs", key, signature)

    def remove_output(self, key: str, *, signature: str | None = None) -> None:
        """Remove an output. `prune` then deletes what only it needed."""
        interface.remove(self, "outputs", key, signature)

    def add_function(self, name: str) -> Function:
        """A new, empty function under a unique name."""
        unique, suffix = name, 0
        while unique in self.functions or unique in self.templates:
            suffix += 1
            unique = f"{name}_{len(self.functions) + suffix}"
        self._library_edits += 1
        self.functions[unique] = function = Function(self, unique)
        return function

    def remove_function(self, name: str) -> None:
        self._library_edits += 1
        if self.templates.pop(name, None) is None:
            self._library_edits += self.functions.pop(name).version

    def rename_function(self, function: Function, name: str) -> None:
        """The nodes that call it are not updated."""
        self._library_edits += 1
        self.functions[name] = self.functions.pop(function.name)
        function.name = name

    def callers(self) -> dict[str, list[Node]]:
        """The nodes that name each function. Walks the whole model."""
        found: dict[str, list[Node]] = {name: [] for name in self.functions}
        for graph in self.graphs:
            for node in graph:
                for name in node.callees:
                    found.setdefault(name, []).append(node)
        return found

    def callees_of(self, name: str) -> list[str]:
        """The functions that one function names directly."""
        if name in self.functions:
            named = [callee for node in self.functions[name] for callee in node.callees]
            return named + functions_named(self.functions[name].attrs.values())
        nodes = self.templates[name].node_def
        attrs = [decode_attr(node.attr[key]) for node in nodes for key in sorted(node.attr)]
        return [node.op for node in nodes] + functions_named(attrs)

    def reachable_functions(self, roots: Iterable[str]) -> list[str]:
        """The given functions and all that they call, each after its callees unless they recurse."""
        order: dict[str, None] = {}
        entered: set[str] = set()
        stack = [(name, False) for name in reversed(list(roots))]
        while stack:
            name, is_finished = stack.pop()
            if is_finished:
                order[name] = None
            elif name not in entered and (name in self.functions or name in self.templates):
                entered.add(name)
                stack.append((name, True))
                stack += [(callee, False) for callee in reversed(self.callees_of(name))]
        return list(order)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the model atomically. An existing path is replaced only with `force`, the input never.

        A SavedModel stays one unless the path ends in `.pb` or `.pbtxt`; a graph becomes a GraphDef.
        """
        if self.origin is None:
            raise GraphpassError("only a model that came from passes.load can be saved")
        self.pin_signatures()
        self.origin.save(self, path, force)

    def to_graph_def(self) -> Any:
        """The graph that `save` would write to a `.pb` file, so a SavedModel is frozen.

        It is TensorFlow's own `GraphDef` if TensorFlow is installed, else a message with the same fields.
        """
        if self.origin is None:
            raise GraphpassError("only a model that came from passes.load can become a GraphDef")
        self.pin_signatures()
        return self.origin.to_graph_def(self)
