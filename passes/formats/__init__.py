"""Model files, to and from the IR."""

from passes.formats.files.output import check_output, write_file
from passes.formats.graphdef.writer import graph_def_bytes, to_graph_def
from passes.formats.model.flattening import as_graph
from passes.formats.model.loading import load
from passes.formats.model.saving import check_save, saves_as_saved_model
from passes.formats.saved_model.origin import origin_of

__all__ = [
    "as_graph",
    "check_output",
    "check_save",
    "graph_def_bytes",
    "load",
    "origin_of",
    "saves_as_saved_model",
    "to_graph_def",
    "write_file",
]
