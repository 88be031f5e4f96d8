"""Choosing the format of an output, and writing a graph."""

from pathlib import Path

from google.protobuf import text_format

from passes.formats.files import output, wire
from passes.formats.files.output import PathLike
from passes.formats.graphdef.writer import graph_def_pieces, to_graph_def
from passes.formats.model.flattening import as_graph
from passes.formats.saved_model.origin import origin_of
from passes.formats.saved_model.writer import write_saved_model
from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model

_GRAPH_SUFFIXES = (".pb", ".pbtxt")


def saves_as_saved_model(model: Model, path: PathLike) -> bool:
    """Whether `model.save(path)` writes a SavedModel rather than a GraphDef."""
    return origin_of(model).saved_model is not None and Path(path).suffix.lower() not in _GRAPH_SUFFIXES


def check_save(model: Model, path: PathLike, *, force: bool = False) -> None:
    """Raise what `model.save` would raise about the path, before any long work."""
    output.check_output(path, origin_of(model).files, force=force)
    if Path(path).is_dir() and not saves_as_saved_model(model, path):
        raise GraphpassError(f"{path}: is a folder, but a graph is written as one file")


def save(model: Model, path: PathLike, force: bool) -> None:
    check_save(model, path, force=force)
    if saves_as_saved_model(model, path):
        with output.staged(path) as folder:
            write_saved_model(model, folder)
        return
    if origin_of(model).meta is not None and (model.variables or origin_of(model).saved_model is not None):
        model = copy_model(model)
        as_graph(model)
    pieces = graph_def_pieces(model)
    wire.check_size(pieces, "Keep a model this large as a SavedModel")
    if Path(path).suffix.lower() == ".pbtxt":
        output.write_file(path, text_format.MessageToString(to_graph_def(model)))
    else:
        output.write_file(path, pieces)
