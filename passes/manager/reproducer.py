"""Files that reproduce a fault."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from passes.formats import graph_def_bytes, origin_of, saves_as_saved_model, write_file
from passes.formats.saved_model.freezing import freeze
from passes.ir import Array, Model
from passes.ir.copying import copy_model


def write_reproducer(
    folder: Path, model: Model, pipeline: str, feeds: Mapping[str, Array] = {}, flags: Sequence[str] = ()
) -> str:
    """Write the model, any feeds and a `command.txt` that runs the pipeline on them; returns the command."""
    folder.mkdir(parents=True, exist_ok=True)
    graph = model.graph
    if model.origin is not None and saves_as_saved_model(model, folder / "model"):
        path, flags = folder / "model", [*flags, "--tags", ",".join(origin_of(model).tags)]
        model.save(path, force=True)
    else:
        path, flags = folder / "graph.pb", [*flags, "--outputs", ",".join(graph.outputs + graph.targets)]
        flags += ["--inputs", ",".join(graph.inputs)] if graph.inputs else []
        write_file(path, graph_def_bytes(_with_stored_values(model)))
    command = ["graphpass", "optimize", str(path), "-o", str(path.with_stem("result"))]
    command += ["--pipeline", pipeline, "--force", *flags]
    for position, (name, array) in enumerate(feeds.items()):
        path = folder / f"feed{position}.npy"
        np.save(path, array.astype(bytes) if array.dtype == object else array)
        command += ["--feed", f"{name}={path}"]
    text = shlex.join(command)
    (folder / "command.txt").write_text(text + "\n", encoding="utf-8")
    return text


def _with_stored_values(model: Model) -> Model:
    """A GraphDef has no checkpoint, so its variables must become constants."""
    frozen = copy_model(model)
    freeze(frozen, None)
    return frozen
