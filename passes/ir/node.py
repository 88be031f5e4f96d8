"""Nodes and the values that flow between them. Every edit keeps the use lists in step."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from passes.ir.attrs import ShapeAttr, functions_named, normalize_attr, shared
from passes.ir.dtypes import Array, DType
from passes.ir.errors import GraphpassError, suggestion
from passes.ir.opdefs import OpDef, find_op
from passes.ir.shape import Dim, Shape, Symbolic
from passes.ir.tensor import Tensor

if TYPE_CHECKING:
    from passes.ir.graph import Graph
    from passes.ir.guards import Guard

# The op that a node shows while one of its outputs can be fed, so that no rule looks through it.
FED = "_Fed"

_NODE_OF, _USES_OF = attrgetter("node"), attrgetter("_uses")
_REQUIRED: Any = object()
# Most nodes have no control edges; they share this, and nothing is ever put into it.
_NO_NODES: dict[Node, None] = {}


class Value:
    """One output of a node.

    Shape inference fills in `shape`, and the `elements` of a short integer vector. None means unknown.
    """

    __slots__ = (
        "_sizes",
        "_uses",
        "dtype",
        "elements",
        "handle",
        "index",
        "is_output",
        "node",
        "port",
        "shape",
    )

    def __init__(self, node: Node, index: int, dtype: DType) -> None:
        self.node = node
        self.index = index
        self.dtype = dtype
        self.shape: Shape | None = None
        # The contents of a short integer scalar or vector; None for an entry about which nothing is known.
        self.elements: tuple[Dim | None, ...] | None = None
        # What a resource or a TensorList holds.
        self.handle: tuple[DType, ShapeAttr] | None = None
        # Whether callers of the model can fetch it by name.
        self.is_output = False
        # How a function body refers to this output, where no op definition says so.
        self.port: str | None = None
        self._uses: dict[tuple[Node, int], None] = {}
        self._sizes: tuple[Symbolic, ...] = ()

    def own_size(self, axis: int) -> Symbolic:
        """The symbol for this value's size along an axis, the same at every call."""
        while len(self._sizes) <= axis:
            self._sizes += (Symbolic.fresh(),)
        return self._sizes[axis]

    @property
    def name(self) -> str:
        """`node:index`."""
        return f"{self.node.name}:{self.index}"

    @property
    def rank(self) -> int | None:
        """None if it is unknown."""
        return None if self.shape is None else len(self.shape)

    @property
    def uses(self) -> Collection[tuple[Node, int]]:
        """A live view of each reader and the position at which it reads. Copy it before editing."""
        return self._uses.keys()

    @property
    def users(self) -> list[Node]:
        """The nodes that read it, each once."""
        return list(dict.fromkeys([node for node, _ in self._uses]))

    @property
    def is_used(self) -> bool:
        """Whether a node reads it or callers fetch it."""
        return self.is_output or bool(self._uses)

    @property
    def has_one_use(self) -> bool:
        """Whether exactly one input reads it, and callers do not fetch it."""
        return len(self._uses) == 1 and not self.is_output

    @property
    def tensor(self) -> Tensor | None:
        """The tensor of a Const, not yet decoded."""
        if self.node.op != "Const":
            return None
        tensor = self.node._attrs.get("value")
        return (
            tensor if type(tensor) is Tensor and tensor.is_readable and tensor.dtype is self.dtype else None
        )

    @property
    def constant(self) -> Array | None:
        """The values of a Const, read-only."""
        if (tensor := self.tensor) is None:
            return None
        try:
            return tensor.array
        except GraphpassError as error:
            raise GraphpassError(f"node {self.node.name!r}: {error}") from None

    @property
    def is_ref(self) -> bool:
        """Whether it is a TensorFlow 1 reference, whose contents depend on when they are read."""
        node = self.node
        definition = find_op(node.written_op)
        if definition is None or not definition.has_refs:
            return False
        return definition.outputs[min(self.index, len(definition.outputs) - 1)].is_ref

    def __repr__(self) -> str:
        return f"<Value {self.name} {self.dtype}>"


class _Inputs(list[Value]):
    """A node's inputs. They read as fast as a list, and no edit gets past the use lists."""

    __slots__ = ("node",)
    node: Node

    def __setitem__(self, position: Any, value: Any) -> None:
        if not isinstance(position, int):
            self._refuse()
        self.node.set_input(position, value)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain list."""
        return list, (list(self),)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise GraphpassError(
            "a node's inputs cannot be edited as a list: "
            "use node.set_input, or build a new node and call graph.replace"
        )

    append = clear = extend = insert = pop = remove = reverse = sort = __delitem__ = __iadd__ = _refuse


# Shared by the nodes that have none.
_NO_INPUTS = _Inputs()


def check_values(op: str, inputs: Iterable[object]) -> None:
    for position, value in enumerate(inputs):
        if type(value) is not Value:
            advice = "give its `output`" if isinstance(value, Node) else "wrap it in build.constant(...)"
            raise GraphpassError(
                f"input {position} of {op} is a {type(value).__name__}, not a Value: {advice}"
            )


class Node:
    """One op of a graph. Make it with `Graph.add`, and change it through methods.

    It `is_pinned` if callers feed, fetch or run it, and `is_used` if it is pinned or has a successor.
    """

    __slots__ = (
        "_attrs",
        "_control_inputs",
        "_control_users",
        "_fed_op",
        "_guard",
        "_inputs",
        "device",
        "extra",
        "graph",
        "is_pinned",
        "is_removed",
        "is_stale",
        "name",
        "op",
        "outputs",
    )

    def __init__(
        self,
        graph: Graph,
        name: str,
        op: str,
        attrs: Mapping[str, Any],
        types: Sequence[DType],
        device: str = "",
    ) -> None:
        self.graph = graph
        self.name = name
        self.op = op
        self.device = device
        if len(types) == 1:
            # The usual case, without the spare room of a list that has grown.
            self.outputs = [Value(self, 0, types[0].base)]
        else:
            self.outputs = [Value(self, index, dtype.base) for index, dtype in enumerate(types)]
        # Fields of the file that the IR does not model, serialized.
        self.extra = b""
        # A pinned node is known by name outside the graph, so that name must go on meaning the same.
        self.is_pinned = False
        self.is_removed = False
        # Whether shape inference has yet to see its latest state.
        self.is_stale = True
        # Nodes share these, so an edit makes a new mapping.
        self._attrs = shared(attrs)
        self._inputs = _NO_INPUTS
        self._control_inputs = _NO_NODES
        self._control_users = _NO_NODES
        self._fed_op: str | None = None
        self._guard: Guard | None = None

    @property
    def inputs(self) -> Sequence[Value]:
        """The values that it reads, without control inputs."""
        return self._inputs

    @property
    def output(self) -> Value:
        """The first output."""
        return self.outputs[0]

    @property
    def control_inputs(self) -> Collection[Node]:
        """A live view of the nodes that must run first. Copy it before editing."""
        return self._control_inputs.keys()

    @property
    def control_users(self) -> Collection[Node]:
        """A live view of the nodes that wait for it."""
        return self._control_users.keys()

    @property
    def predecessors(self) -> list[Node]:
        """Through data and control edges; a node may appear more than once."""
        nodes = [*map(_NODE_OF, self._inputs)]
        return [*nodes, *self._control_inputs] if self._control_inputs else nodes

    @property
    def successors(self) -> list[Node]:
        """Through data and control edges; a node may appear more than once."""
        return [*[user for value in self.outputs for user, _ in value._uses], *self._control_users]

    @property
    def is_used(self) -> bool:
        return self.is_pinned or bool(self._control_users) or any(map(_USES_OF, self.outputs))

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that are set explicitly just now; `passes.ir.attrs` lists their Python types."""
        return MappingProxyType(self._attrs)

    def attr(self, name: str, default: Any = _REQUIRED) -> Any:
        """An attribute's value, else the op's default for it, else `default`."""
        if name in self._attrs:
            return self._attrs[name]
        definition = find_op(self.op)
        if definition is not None and name in definition.defaults:
            return definition.defaults[name]
        if default is _REQUIRED:
            near = suggestion(name, [*self._attrs, *(definition.defaults if definition else ())], 0.75)
            raise GraphpassError(
                f"node {self.name!r} ({self.op}) lacks the attribute {name!r}{near and '.'}{near}"
            )
        return default

    @property
    def written_op(self) -> str:
        """The op as a file has it, also for a node that is fed."""
        return self._fed_op or self.op

    @property
    def definition(self) -> OpDef | None:
        return find_op(self.op)

    @property
    def callees(self) -> list[str]:
        """The functions that it names, in attributes or as its op."""
        names = functions_named(self._attrs.values())
        op, model = self.written_op, self.graph.model
        return [op, *names] if op in model.functions or op in model.templates else names

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute that does not change the outputs' types; `Graph.rewrite` changes those."""
        if name not in self._attrs and (definition := find_op(self.op)) is not None:
            self.graph.check_attr_name(definition, name)
        self._attrs = {**self._attrs, name: normalize_attr(value)}
        self.graph.touch(self)

    def remove_attr(self, name: str) -> None:
        """Remove an attribute if it is set."""
        if name in self._attrs:
            self._attrs = {key: value for key, value in self._attrs.items() if key != name}
            self.graph.touch(self)

    def set_device(self, device: str) -> None:
        """Place it, as in `"/GPU:0"`. Empty leaves the choice to TensorFlow."""
        if device != self.device:
            self.device = device
            self.graph.touch(self)

    def set_input(self, position: int, value: Value) -> None:
        """Rewire one input. Nothing is forwarded: `Graph.replace` is the safe way to swap a value."""
        old = self._inputs[position]
        if old is not value:
            if type(value) is not Value:
                check_values(self.op, [*self._inputs[:position], value])
            position %= len(self._inputs)
            del old._uses[self, position]
            list.__setitem__(self._inputs, position, value)
            value._uses[self, position] = None
            self.graph.rewired(self, lost=old.node, gained=value.node)

    def set_inputs(self, values: Iterable[Value]) -> None:
        """Rewire all inputs, leaving the attributes as they are."""
        old, self._inputs = self._inputs, _Inputs(values)
        self._inputs.node = self
        for position, value in enumerate(old):
            del value._uses[self, position]
        for position, value in enumerate(self._inputs):
            value._uses[self, position] = None
            self.graph.rewired(self, gained=value.node)
        for value in old:
            self.graph.rewired(self, lost=value.node)

    def add_control_input(self, source: Node) -> None:
        """Run after `source`. To depend on one side of a Switch, pass `graph.anchor(value)`."""
        if source not in self._control_inputs:
            self._link_control(source)
            self.graph.rewired(self, gained=source)

    def remove_control_input(self, source: Node) -> None:
        """Drop a control edge. Nothing is forwarded."""
        del self._control_inputs[source], source._control_users[self]
        self.graph.rewired(self, lost=source)

    def connect(self, inputs: Iterable[Value], control_inputs: Iterable[Node] = ()) -> None:
        """Give a node that has no edges yet its inputs."""
        self._inputs = _Inputs(inputs)
        self._inputs.node = self
        for position, value in enumerate(self._inputs):
            value._uses[self, position] = None
        for source in control_inputs:
            self._link_control(source)

    def _link_control(self, source: Node) -> None:
        if self._control_inputs is _NO_NODES:
            self._control_inputs = {}
        if source._control_users is _NO_NODES:
            source._control_users = {}
        self._control_inputs[source] = source._control_users[self] = None

    def __repr__(self) -> str:
        return f"<Node {self.name} {self.op}>"
