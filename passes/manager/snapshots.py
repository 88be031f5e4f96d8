"""Copies of a model at one moment, and files that reproduce a fault."""

import copy
import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from passes.formats import graph_def_bytes
from passes.ir import Array, Function, Graph, Model, Node, Value


def snapshot(model: Model) -> Model:
    """A copy that later edits do not reach. Tensors are shared, so it costs only the nodes."""
    twin = Model()
    for field, value in vars(model).items():
        if field not in ("graph", "functions"):
            setattr(twin, field, value if field == "origin" else copy.copy(value))
    twin.signatures = {
        key: dataclasses.replace(each, inputs=dict(each.inputs), outputs=dict(each.outputs))
        for key, each in model.signatures.items()
    }
    twin.endpoints = {name: list(captures) for name, captures in model.endpoints.items()}
    for name, function in model.functions.items():
        twin.functions[name] = _copy_function(function, twin)
    graph = model.graph
    _copy_body(graph, twin.graph, list(graph))
    twin.graph.set_interface(graph.inputs, graph.outputs, graph.targets)
    return twin


def write_reproducer(folder: Path, model: Model, pipeline: str, feeds: Mapping[str, Array] = {}) -> str:
    """Write the model, any feeds and a `command.txt` that runs the pipeline on them; returns the command."""
    folder.mkdir(parents=True, exist_ok=True)
    graph, command = model.graph, ["graphpass", "optimize"]
    if model.variables and model.origin is not None:
        model.save(folder / "model", force=True)
        command += [str(folder / "model"), "-o", str(folder / "result")]
    else:
        (folder / "graph.pb").write_bytes(graph_def_bytes(model))
        command += [str(folder / "graph.pb"), "-o", str(folder / "result.pb")]
        command += ["--inputs", ",".join(graph.inputs)] if graph.inputs else []
        command += ["--outputs", ",".join(graph.outputs + graph.targets)]
    command += ["--pipeline", pipeline, "--force"]
    for position, (name, array) in enumerate(feeds.items()):
        path = folder / f"feed{position}.npy"
        np.save(path, array.astype(bytes) if array.dtype == object else array)
        command += ["--feed", f"{name}={path}"]
    text = shlex.join(command)
    (folder / "command.txt").write_text(text + "\n", encoding="utf-8")
    return text


def _copy_function(function: Function, model: Model) -> Function:
    twin = Function(model, function.name)
    twin.attrs, twin.extra = dict(function.attrs), function.extra
    copies = _copy_body(function, twin, [node for node in function if node is not function.control_ret])
    twin.argument_nodes = [copies[node] for node in function.argument_nodes]
    twin.result_nodes = [copies[node] for node in function.result_nodes]
    twin.control_ret.connect((), [copies[node] for node in function.control_ret.control_inputs])
    return twin


def _copy_body(source: Graph, target: Graph, nodes: list[Node]) -> dict[Node, Node]:
    known: dict[Value, Value] = {}
    copies = target.copy_nodes(nodes, known)
    # The writers leave a graph of version 0 as it was read.
    target.version = source.version
    return copies
