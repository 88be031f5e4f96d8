"""Reading the model that a command names, with the shapes and values given for its inputs."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from passes import formats
from passes.cli import terminal
from passes.cli.groups import comma_separated
from passes.cli.options import Reading
from passes.formats.files.arrays import read_numpy
from passes.formats.files.output import OutputKind
from passes.formats.meta_graph.signatures import NO_SIGNATURE
from passes.ir import Array, DType, GraphpassError, Model, ShapeAttr, Value
from passes.ir.errors import suggestion
from passes.ir.shape import format_shape
from passes.ir.shape_text import ShapeRange, common_dims, parse_shapes
from passes.ops.inference import infer_node, infer_shapes

_T = TypeVar("_T")
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class InputModel:
    path: Path
    reading: Reading
    model: Model
    # By the name of the input's tensor.
    shapes: Mapping[str, Sequence[ShapeRange]]

    def announce_interface(self) -> None:
        """Print the inputs and outputs that were inferred."""
        origin = formats.origin_of(self.model)
        for signature in self.model.signatures.values():
            if origin.inferred_inputs:
                terminal.say(f"inputs (inferred): {terminal.abridged([*signature.inputs])}")
            if origin.inferred_outputs:
                terminal.say(f"outputs (inferred): {terminal.abridged([*signature.outputs])}")

    def require_signatures(self) -> None:
        if not self.model.signatures:
            raise GraphpassError(f"{self.path}: {NO_SIGNATURE}")

    def fix_shapes(self) -> None:
        """Declare in the model the sizes that `--shape` leaves no choice in."""
        if self.shapes:
            from passes.core.set_shapes import fix_input_shapes

            fix_input_shapes(
                self.model, {name: common_dims(name, each) for name, each in self.shapes.items()}
            )

    def read_feeds(self, texts: Sequence[str] | None) -> dict[str, Array]:
        """The arrays that `--feed` names, in their inputs' types, by the name of the input's tensor."""
        feeds, files = {}, formats.origin_of(self.model).files
        for name, array in (pair for text in texts or () for pair in read_arrays(text, files)):
            for value in _inputs_named(self.model, name, "--feed"):
                if value.name in feeds:
                    raise GraphpassError(f"--feed: the input {name or value.name!r} is given twice")
                feeds[value.name] = _fitted(array, value, name or value.name)
        return feeds

    def by_key(self, signature: str, by_tensor: Mapping[str, _T]) -> dict[str, _T]:
        """What concerns the inputs of one signature, under its keys."""
        inputs = self.model.signatures[signature].inputs
        tensors = {key: self.model.graph.value(name).name for key, name in inputs.items()}
        return {key: by_tensor[name] for key, name in tensors.items() if name in by_tensor}


def read_source(path: Path, reading: Reading) -> InputModel:
    given = parse_shapes(reading.shape or ())
    model = formats.load(
        path,
        inputs=comma_separated(reading.inputs),
        outputs=comma_separated(reading.outputs),
        tags=comma_separated(reading.tags),
        signature=reading.signature,
    )
    shapes: dict[str, list[ShapeRange]] = {}
    for name, ranges in given.items():
        for value in _inputs_named(model, name, "--shape"):
            for dims in (dims for each in ranges for dims in each):
                _check_shape(dims, value, name or value.name)
            shapes.setdefault(value.name, []).extend(ranges)
    return InputModel(path, reading, model, shapes)


def check_file(path: Path, inputs: Sequence[Path], force: bool) -> None:
    """Raise unless a file may be written there."""
    if path.is_dir():
        raise GraphpassError(f"{path}: is a folder, not a file")
    formats.check_output(path, inputs, force=force, kind=OutputKind("a file that graphpass wrote", _is_ours))


def _is_ours(path: Path) -> bool:
    """Whether it looks like a report, a calibration table or the arrays of `run`."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"{"):
        try:
            return type(json.loads(path.read_bytes()).get("version")) is int
        except (RecursionError, ValueError):
            return False
    return b"graphpass report</title>" in head or (head.startswith(b"PK") and b".npy" in head)


def _inputs_named(model: Model, name: str, flag: str) -> list[Value]:
    """The inputs that have a signature key, or else a tensor or node name. No name means the only one."""
    graph = model.graph
    keyed = [pair for each in model.signatures.values() for pair in each.inputs.items()]
    keys = list(dict.fromkeys(key for key, _ in keyed))
    if not name and len(keys) != 1:
        raise GraphpassError(f"{flag} needs NAME=...; the model's inputs are {terminal.abridged(keys)}")
    found = [tensor for key, tensor in keyed if name in (key, "")]
    found = found or [tensor for _, tensor in keyed if graph.value(tensor).name in (name, f"{name}:0")]
    if not found:
        raise GraphpassError(
            f"{flag}: the model has no input {name!r}; it has {terminal.abridged(keys)}."
            + suggestion(name, keys)
        )
    values = list(dict.fromkeys(map(graph.value, found)))
    for value in values:
        if value.node.op == "Placeholder":
            infer_node(value.node)
        else:
            infer_shapes(graph)
    return values


def _check_shape(dims: Sequence[int | None], value: Value, name: str) -> None:
    declared = ShapeAttr.of(value.shape).dims
    if declared is not None and (
        len(dims) != len(declared)
        or any(None not in sizes and len(set(sizes)) > 1 for sizes in zip(dims, declared))
    ):
        raise GraphpassError(
            f"the input {name!r} has the shape {format_shape(declared)}, not {format_shape(dims)}"
        )


def read_arrays(text: str, protected: list[Path], flag: str = "--feed") -> list[tuple[str, Array]]:
    """From NAME=FILE.npy or FILE.npz. The file joins those that no output may replace."""
    name, file = text.split("=", 1) if "=" in text and not Path(text).exists() else ("", text)
    protected.append(path := Path(os.path.expanduser(file)).absolute())
    loaded = read_numpy(path, f"{flag} {text}")
    if isinstance(loaded, np.ndarray):
        return [(name.strip(), loaded)]
    arrays = list(loaded.items())
    if not all(isinstance(array, np.ndarray) for _, array in arrays) or (name and len(arrays) != 1):
        raise GraphpassError(
            f"{flag} {text}: an archive must hold arrays under their own names, with no NAME="
        )
    return [(name.strip() or key, array) for key, array in arrays]


def _fitted(array: Array, value: Value, name: str) -> Array:
    """Numbers may change width, and integers become floats, but no value is cut."""
    dtype, kind = value.dtype, array.dtype.kind
    _check_shape(array.shape, value, name)
    if dtype is DType.STRING and kind in "SU":
        return (np.char.encode(array, "utf-8") if kind == "U" else array).astype(object)
    wanted = dtype.numpy
    accepted = (
        "iuf" if dtype.is_floating else {"c": "iufc", "i": "iu", "u": "iu", "b": "b"}.get(wanted.kind, "")
    )
    if kind not in accepted:
        raise GraphpassError(f"--feed: the input {name!r} must be {dtype}, not {array.dtype}")
    converted = array.astype(wanted, copy=False)
    if wanted.kind in "iu" and not np.array_equal(converted, array):
        raise GraphpassError(f"--feed: the input {name!r} has values that do not fit in {dtype}")
    return converted
