"""Variables outside TensorFlow, and the steps that read and update them.

A value is never changed in place. So a call works on a snapshot, which it commits or drops as a whole.
"""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from passes.execute.loader import run_on_loading
from passes.execute.schedule import Run
from passes.formats.variables.uses import VARIABLE_OPS
from passes.ir import Array, Model, Node
from passes.ops.registry import Table, require

# Each takes the node, the Run and the node's inputs, and gives the outputs.
reading: Table[Callable[..., Sequence[Any]]] = Table()
updating: Table[Callable[..., Sequence[Any]]] = Table()

_COMBINING: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
}


@dataclass(frozen=True)
class Handle:
    """A resource or a reference. `name` is that of the variable's node in the main graph."""

    name: str


class Replica(Protocol):
    """Another holder of the variables: a TensorFlow Session."""

    def read(self, names: Collection[str]) -> Mapping[str, Array]: ...

    def write(self, values: Mapping[str, Any]) -> None: ...


class Variables:
    """The variables of one model. Calls that update them take turns; calls that read them do not wait."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._lock = threading.RLock()
        self._values: dict[str, Any] = {}
        # What the replica last held, and the replica if it may have changed that since.
        self._shared: dict[str, Any] = {}
        self._ahead: Replica | None = None
        self._handles: dict[object, Handle] = {}
        self._initialized = {_key(node) for node in run_on_loading(model) if node.op in VARIABLE_OPS}

    def handle(self, node: Node) -> Handle | None:
        """Of a variable's node, unless it has no stored value or the model's loader may change that."""
        stored = self._model.variables.get(node.name)
        if node.graph is not self._model.graph or stored is None or not stored.is_readable:
            return None
        if (key := _key(node)) in self._initialized:
            return None
        if key not in self._handles:
            self._handles[key] = Handle(node.name)
            self._values[node.name] = self._shared[node.name] = stored.array
        return self._handles[key]

    def snapshot(self) -> dict[str, Any]:
        """Only to be read."""
        if self._ahead is not None:
            with self._lock:
                if self._ahead is not None:
                    self._values = self._shared = dict(self._ahead.read(self._values))
                    self._ahead = None
        return self._values

    @contextlib.contextmanager
    def transaction(self, kept_despite: type[Exception]) -> Iterator[dict[str, Any]]:
        """Values to update, which an error drops unless it is of that type."""
        with self._lock:
            values = dict(self.snapshot())
            try:
                yield values
            except kept_despite:
                self._values = values
                raise
            self._values = values

    @contextlib.contextmanager
    def lent_to(self, replica: Replica, is_updated: bool) -> Iterator[None]:
        """The replica holds the present values. If it updates them, nothing else does meanwhile."""
        with contextlib.ExitStack() as turn:
            turn.enter_context(self._lock)
            if changed := {name: x for name, x in self._values.items() if x is not self._shared[name]}:
                replica.write(changed)
                self._shared = self._values
            if is_updated and self._values:
                self._ahead = replica
            else:
                turn.close()
            yield


def _key(node: Node) -> object:
    """Nodes of one container and shared name are one variable."""
    return node.attr("container"), node.attr("shared_name") or node.name


@reading("ReadVariableOp")
def read(node: Node, run: Run, handle: Handle) -> list[Any]:
    return [run.variables[handle.name]]


@reading("VarIsInitializedOp", "IsVariableInitialized")
def is_initialized(node: Node, run: Run, handle: Handle) -> list[Array]:
    return [np.array(True)]


@reading("VariableShape")
def shape(node: Node, run: Run, handle: Handle) -> list[Array]:
    return [np.array(run.variables[handle.name].shape, node.output.dtype.numpy)]


@reading("ResourceGather")
def gather(node: Node, run: Run, handle: Handle, indices: Any) -> list[Array]:
    table, indices = run.to_host([run.variables[handle.name], indices])
    require(node.attr("batch_dims") == 0, "it has batch dimensions")
    require(indices.min(initial=0) >= 0, "an index is negative")
    return [np.asarray(table.take(indices, 0), table.dtype)]


@updating("AssignVariableOp", "Assign")
def assign(node: Node, run: Run, handle: Handle, value: Any) -> list[Handle]:
    is_free = not node.attr("validate_shape", False)
    require(is_free or value.shape == run.variables[handle.name].shape, "the value has another shape")
    run.variables[handle.name] = run.copy(value)  # It may be the caller's array.
    return [handle]


@updating("AssignAddVariableOp", "AssignSubVariableOp", "AssignAdd", "AssignSub")
def accumulate(node: Node, run: Run, handle: Handle, change: Any) -> list[Handle]:
    value, change = run.to_host([run.variables[handle.name], change])
    require(value.shape == change.shape, "the change has another shape")
    run.variables[handle.name] = np.asarray(value + change if "Add" in node.op else value - change)
    return [handle]


@updating(*(f"{kind}Scatter{how}" for kind in ("", "Resource") for how in ("Update", *_COMBINING)))
def scatter(node: Node, run: Run, handle: Handle, indices: Any, updates: Any) -> list[Handle]:
    value, indices, updates = run.to_host([run.variables[handle.name], indices, updates])
    require(updates.shape in ((), indices.shape + value.shape[1:]), "the updates have another shape")
    return _scattered(node, run, handle, value, (indices,), updates)


@updating(*(f"{kind}ScatterNd{how}" for kind in ("", "Resource") for how in ("Update", "Add", "Sub")))
def scatter_nd(node: Node, run: Run, handle: Handle, indices: Any, updates: Any) -> list[Handle]:
    value, indices, updates = run.to_host([run.variables[handle.name], indices, updates])
    wanted = indices.shape[:-1] + value.shape[indices.shape[-1] :]
    require(updates.shape == wanted, "the updates have another shape")
    return _scattered(node, run, handle, value, tuple(np.moveaxis(indices, -1, 0)), updates)


def _scattered(
    node: Node, run: Run, handle: Handle, value: Array, places: tuple[Array, ...], updates: Array
) -> list[Handle]:
    require(all(each.min(initial=0) >= 0 for each in places), "an index is negative")
    value = value.copy()
    if node.op.endswith("Update"):
        value[places] = updates
    else:
        _COMBINING[node.op[-3:]].at(value, places, updates)
    run.variables[handle.name] = value
    return [handle]
