"""Choosing the format of an output, and writing a graph."""

import os
from pathlib import Path

from google.protobuf import text_format

from bindings import tensorflow
from passes.formats.files import output, wire
from passes.formats.files.output import PathLike
from passes.formats.graphdef.parsing import parse
from passes.formats.graphdef.writer import graph_def_pieces
from passes.formats.model.flattening import as_graph
from passes.formats.model.recorded_interface import interface_attrs
from passes.formats.saved_model import locating
from passes.formats.saved_model.origin import origin_of
from passes.formats.saved_model.writer import write_saved_model
from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model
from passes.ir.schema import GraphDef, Proto

# In `Model.metadata`: a function that finishes what the passes had to leave for the sake of the endpoints.
AFTER_FLATTENING = "after-flattening"
_GRAPH_SUFFIXES = (".pb", ".pbtxt")


def saves_as_saved_model(model: Model, path: PathLike) -> bool:
    """Whether `model.save(path)` writes a SavedModel rather than a GraphDef."""
    return origin_of(model).saved_model is not None and Path(path).suffix.lower() not in _GRAPH_SUFFIXES


def check_save(model: Model, path: PathLike, *, force: bool = False) -> None:
    """Raise what `model.save` would raise about the path, before any long work."""
    output.check_output(path, origin_of(model).files, force=True)
    if Path(path).is_dir() and not saves_as_saved_model(model, path):
        raise GraphpassError(f"{path}: is a folder, but a graph is written as one file")
    kind = output.OutputKind("a model", lambda old: _is_model(old, origin_of(model).path))
    output.check_output(path, force=force, kind=kind)


def _is_model(path: Path, source: Path | None) -> bool:
    if path.is_dir():
        # Other folders in it may be other models, unless they were copied from the source.
        known = {*locating.SAVED_MODEL_FOLDERS, "debug"}
        known.update(os.listdir(source) if source is not None and source.is_dir() else ())
        has_graph = any((path / name).is_file() for name in locating.SAVED_MODEL_FILES)
        folders = (each for each in path.iterdir() if each.is_dir() and not each.is_symlink())
        return has_graph and all(each.name in known for each in folders)
    try:
        return path.suffix.lower() in _GRAPH_SUFFIXES or bool(parse(locating.read_model_file(path)))
    except GraphpassError:
        return False


def save(model: Model, path: PathLike, force: bool) -> None:
    check_save(model, path, force=force)
    if saves_as_saved_model(model, path):
        with output.staged(path, force=force) as folder:
            write_saved_model(model, folder)
        return
    pieces = _frozen_pieces(model)
    if Path(path).suffix.lower() == ".pbtxt":
        output.write_file(
            path, text_format.MessageToString(GraphDef.FromString(b"".join(pieces))), force=force
        )
    else:
        output.write_file(path, pieces, force=force)


def frozen_graph_def(model: Model) -> Proto:
    message = tensorflow.library().compat.v1.GraphDef if tensorflow.is_installed() else GraphDef
    return message.FromString(b"".join(_frozen_pieces(model)))


def _frozen_pieces(model: Model) -> wire.Pieces:
    if origin_of(model).meta is not None:
        model = copy_model(model)
        as_graph(model)
        if (finish := model.metadata.get(AFTER_FLATTENING)) is not None:
            finish(model)
    pieces = graph_def_pieces(model, added_attrs=interface_attrs(model.graph))
    wire.check_size(pieces, "Keep a model this large as a SavedModel")
    return pieces
