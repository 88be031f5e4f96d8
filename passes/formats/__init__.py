"""Model files, to and from the IR."""

from passes.formats.flattening import as_graph
from passes.formats.graphdef_writer import graph_def_bytes, to_graph_def
from passes.formats.loading import load
from passes.formats.output import check_output, write_file
from passes.formats.saving import check_save, saves_as_saved_model
from passes.formats.source import source_of

__all__ = [
    "as_graph",
    "check_output",
    "check_save",
    "graph_def_bytes",
    "load",
    "saves_as_saved_model",
    "source_of",
    "to_graph_def",
    "write_file",
]
