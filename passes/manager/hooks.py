"""Hooks for debugging a pipeline."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from google.protobuf import text_format

from passes.formats import to_graph_def
from passes.ir import GraphpassError, Model, Tensor
from passes.ir.check import find_faults
from passes.ir.copying import copy_model
from passes.manager.context import Hook, PassRecord
from passes.manager.errors import PassError
from passes.manager.reproducer import write_reproducer

__all__ = ["CheckStructure", "Dump", "Reproducer"]

_DUMPED_ELEMENTS = 256


class CheckStructure(Hook):
    """Fails the first pass that leaves the graph malformed. Faults that the input had are let be."""

    def __init__(self) -> None:
        self._inherited: set[str] | None = None

    def before_pass(self, model: Model, name: str) -> None:
        if self._inherited is None:
            self._inherited = {fault.problem for fault in find_faults(model)}

    def after_pass(self, model: Model, record: PassRecord) -> None:
        for fault in find_faults(model) if record.changed else ():
            if fault.problem not in (self._inherited or ()):
                raise GraphpassError(f"it left the graph malformed: {fault}")


class Dump(Hook):
    """Writes the input, and the graph after each pass that changes it, as numbered files.

    `"pbtxt"` is a text GraphDef and `"text"` is what `print(model)` shows. Both are for reading:
    large constants keep only their type and shape.
    """

    def __init__(self, folder: str | os.PathLike[str], *, format: Literal["pbtxt", "text"] = "pbtxt") -> None:
        if format not in ("pbtxt", "text"):
            raise GraphpassError(f"the format of a dump is 'pbtxt' or 'text', not {format!r}")
        self._folder, self._format = Path(folder), format
        self._count = 0

    def before_pass(self, model: Model, name: str) -> None:
        if self._count == 0:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._write(model, "input")

    def after_pass(self, model: Model, record: PassRecord) -> None:
        if record.changed:
            self._write(model, record.name.partition("{")[0])

    def _write(self, model: Model, label: str) -> None:
        suffix, text = ("txt", f"{model}\n") if self._format == "text" else ("pbtxt", _pbtxt(model))
        (self._folder / f"{self._count:03}-{label}.{suffix}").write_text(text, encoding="utf-8")
        self._count += 1


def _pbtxt(model: Model) -> str:
    light = copy_model(model)
    for graph in light.graphs:
        for node in graph.find("Const"):
            if (tensor := node.output.tensor) is not None and tensor.size > _DUMPED_ELEMENTS:
                node.set_attr("value", Tensor.from_proto(tensor.header()))
    heading = f"# Not for running: constants of over {_DUMPED_ELEMENTS} elements are emptied.\n"
    return heading + text_format.MessageToString(to_graph_def(light))


class Reproducer(Hook):
    """When a pass fails, writes the model as it was before that pass, and the command that goes on.

    `flags` are added to that command.
    """

    def __init__(self, folder: str | os.PathLike[str], flags: Sequence[str] = ()) -> None:
        self._folder, self._flags = Path(folder), flags
        self._before = Model()

    def before_pass(self, model: Model, name: str) -> None:
        if not model.is_private:
            self._before = copy_model(model)

    def on_failure(self, model: Model, name: str, error: Exception) -> None:
        # The pass that made a private model fails in turn.
        if not model.is_private:
            remaining = error.remaining if isinstance(error, PassError) else name
            command = write_reproducer(self._folder, self._before, remaining, flags=self._flags)
            error.add_note(f"To reproduce: {command}")


class Progress(Hook):
    """Tells a callback, in a few words, what is running."""

    def __init__(self, tell: Callable[[str], None]) -> None:
        self._tell = tell

    def on_progress(self, message: str) -> None:
        self._tell(message)

    def before_pass(self, model: Model, name: str) -> None:
        if not model.is_private:
            self.on_progress(f"running {name.partition('{')[0]}")
