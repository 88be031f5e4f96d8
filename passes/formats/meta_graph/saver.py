"""Reading what a graph's restore op does, and building a new saver that does the same."""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passes.formats.checkpoint import Checkpoint
from passes.formats.variables.uses import VARIABLE_OPS
from passes.ir import Array, DType, Graph, GraphpassError, Node, ShapeAttr, Tensor, Value
from passes.ir.calls import called_functions
from passes.ir.schema import Proto
from passes.ir.semantics import ARG, CALL, CONTROL_RET, PLACEHOLDER, RETVAL
from passes.ir.traversal import ancestors

OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"

_TABLE_OPS = ("MutableHashTableV2", "MutableHashTableOfTensorsV2", "MutableDenseHashTableV2")
_INERT_OPS = PLACEHOLDER | {"Const", "NoOp", ARG, RETVAL, CONTROL_RET, *VARIABLE_OPS, *_TABLE_OPS}
_MAX_CALLS = 100_000


@dataclass(frozen=True)
class Entry:
    """A tensor of a checkpoint. `part` is empty, or TensorFlow's text for a slice, such as `8 4 0,2:-`."""

    key: str
    part: str
    dtype: DType


@dataclass
class Saved:
    """The entries that restore each variable and each table, by its node of the main graph."""

    variables: dict[str, Entry] = field(default_factory=dict)
    tables: dict[str, tuple[Entry, Entry]] = field(default_factory=dict)

    @property
    def entries(self) -> list[Entry]:
        return [*self.variables.values(), *(entry for pair in self.tables.values() for entry in pair)]


def read_saver(restore_op: Node) -> Saved | None:
    """None if the op does anything else than fill variables and tables with stored tensors."""
    saved = Saved()
    pending: list[tuple[Iterable[Node], dict[Value, Any]]] = [(_sorted_ancestors(restore_op), {})]
    for nodes, known in pending:
        for node in nodes:
            inputs = [known.get(value) for value in node.inputs]
            kinds = [type(each) for each in inputs]
            if node.op in VARIABLE_OPS or node.op in _TABLE_OPS:
                known[node.output] = node if node.graph is restore_op.graph else None
            elif node.op == "Identity" and inputs:
                known[node.output] = inputs[0]
            elif node.op == "RestoreV2" and (entries := _restored(node)) is not None:
                known.update(zip(node.outputs, entries))
            elif node.op in ("Assign", "AssignVariableOp") and kinds == [Node, Entry]:
                variable, entry = known[node.inputs[0]], known[node.inputs[1]]
                if saved.variables.setdefault(variable.name, entry) != entry:
                    return None
            elif node.op == "LookupTableImportV2" and kinds == [Node, Entry, Entry]:
                table, keys, values = (known[value] for value in node.inputs)
                saved.tables[table.name] = keys, values
            elif node.op in CALL and (functions := called_functions(node)) and len(pending) < _MAX_CALLS:
                pending.append((functions[0].sorted_nodes(), dict(zip(functions[0].arguments, inputs))))
            elif node.op not in _INERT_OPS:
                return None
    return saved


def _sorted_ancestors(root: Node) -> list[Node]:
    found = ancestors([root])
    return [node for node in root.graph.sorted_nodes() if node in found]


def _restored(node: Node) -> list[Entry] | None:
    lists = [value.constant for value in node.inputs[1:] if value.dtype is DType.STRING]
    texts = [[_text(item) for item in each.flat] for each in lists if each is not None]
    if [len(each) for each in texts] != [len(node.outputs)] * 2:
        return None
    return [Entry(key, part, value.dtype) for key, part, value in zip(*texts, node.outputs)]


def _text(encoded: bytes) -> str:
    return encoded.decode(errors="surrogateescape")


def stored_values(saved: Saved, checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The value of each variable that NumPy can hold, read when it is first needed."""
    for entry in saved.entries:
        if entry.key not in checkpoint:
            raise GraphpassError(f"{checkpoint.prefix}: the checkpoint lacks the tensor {entry.key!r}")
        if (dtype := checkpoint.dtype(entry.key)) is not entry.dtype:
            raise GraphpassError(f"{checkpoint.prefix}: {entry.key!r} is {dtype}, not {entry.dtype}")
    # The parts of a partitioned variable share one joined array.
    joined = functools.cache(checkpoint.__getitem__)
    values = {}
    for name, entry in saved.variables.items():
        if entry.dtype.has_numpy:
            shape = checkpoint.shape(entry.key)
            if entry.part:
                values[name] = _part(entry, shape, joined)
            else:
                values[name] = Tensor(
                    entry.dtype, shape, functools.partial(checkpoint.__getitem__, entry.key)
                )
    return values


def _part(entry: Entry, whole: tuple[int, ...], read: Callable[[str], Array]) -> Tensor:
    *sizes, extents = entry.part.split(" ")
    try:
        spans = [
            (0, size) if extent == "-" else tuple(map(int, extent.split(",")))
            for extent, size in zip(extents.split(":"), whole, strict=True)
        ]
        fits = all(0 <= start <= start + length <= size for (start, length), size in zip(spans, whole))
        if not fits or tuple(map(int, sizes)) != whole:
            raise ValueError
    except ValueError:
        raise GraphpassError(f"{entry.part!r} is no slice of the stored tensor {entry.key!r}") from None
    region = tuple(slice(start, start + length) for start, length in spans)
    return Tensor(entry.dtype, tuple(length for _, length in spans), lambda: read(entry.key)[region])


def build_saver(graph: Graph, saved: Saved, object_graph: bytes | None, saver_def: Proto) -> dict[str, Node]:
    """Add save and restore ops and name them in `saver_def`. Returns the op that restores each variable."""

    def add(op: str, *inputs: Value, after: Sequence[Node] = (), **attrs: Any) -> Node:
        return graph.add(op, inputs, attrs, name=f"saver/{op}", control_inputs=after)

    def strings(texts: Sequence[str]) -> Value:
        array = np.array([text.encode(errors="surrogateescape") for text in texts], object)
        return add("Const", value=Tensor.of(array), dtype=DType.STRING).output

    def names(entries: Sequence[Entry]) -> list[Value]:
        return [strings([entry.key for entry in entries]), strings([entry.part for entry in entries])]

    default = add("Const", value=Tensor.of(b"model"), dtype=DType.STRING).output
    filename = add("PlaceholderWithDefault", default, shape=ShapeAttr(())).output
    entries, current, assigns, imports = saved.entries, list[Value](), dict[str, Node](), list[Node]()
    if entries:
        restore = add("RestoreV2", filename, *names(entries), dtypes=[entry.dtype for entry in entries])
        restore.set_device("/device:CPU:0")
        restored = iter(restore.outputs)
    for name, entry in saved.variables.items():
        variable = graph.value(name)
        is_handle = variable.dtype is DType.RESOURCE
        assigns[name] = add("AssignVariableOp" if is_handle else "Assign", variable, next(restored))
        if not is_handle and not _is_fully_shaped(variable.node):
            assigns[name].set_attr("validate_shape", False)
        current.append(add("ReadVariableOp", variable, dtype=entry.dtype).output if is_handle else variable)
    for name, (keys, values) in saved.tables.items():
        table = graph.value(name)
        imports.append(add("LookupTableImportV2", table, next(restored), next(restored)))
        current += add("LookupTableExportV2", table, Tkeys=keys.dtype, Tvalues=values.dtype).outputs
    if object_graph is not None:
        entries.append(Entry(OBJECT_GRAPH_KEY, "", DType.STRING))
        current.append(
            add("Const", value=Tensor.of(np.array(object_graph, object)), dtype=DType.STRING).output
        )
    save = add("SaveV2", filename, *names(entries), *current)
    save.set_device("/device:CPU:0")

    saver_def.filename_tensor_name = filename.name
    saver_def.save_tensor_name = add("Identity", filename, after=[save]).output.name
    saver_def.restore_op_name = add("NoOp", after=[*assigns.values(), *imports]).name
    saver_def.version, saver_def.sharded = saver_def.V2, False
    return assigns


def _is_fully_shaped(variable: Node) -> bool:
    dims = variable.attrs.get("shape", ShapeAttr(None)).dims
    # Old graphs write an unknown shape as a scalar's.
    return bool(dims) and None not in dims
