"""Reading any model."""

import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from passes.formats.graphdef import attachments
from passes.formats.graphdef.parsing import MetaGraphDef, SavedModel, parse
from passes.formats.graphdef.reader import read_graph_def, without
from passes.formats.graphdef.streaming import read_streamed
from passes.formats.graphdef.validation import validate
from passes.formats.meta_graph.context import MetaGraph
from passes.formats.meta_graph.signatures import DEFAULT_KEY, NO_SIGNATURE
from passes.formats.model.interface import choose_interface
from passes.formats.model.recorded_interface import take_interface
from passes.formats.model.saving import frozen_graph_def, save
from passes.formats.saved_model import locating
from passes.formats.saved_model.freezing import freeze
from passes.formats.saved_model.origin import ModelOrigin
from passes.formats.saved_model.writer import CHECKPOINT_PREFIX
from passes.formats.variables.hoisting import WEIGHT_ATTR, WEIGHT_VERSION
from passes.formats.variables.repair import repair_frozen_variables
from passes.ir import Graph, GraphpassError, Model
from passes.ir.collector import collector_paused
from passes.ir.errors import check_version, suggestion
from passes.ir.schema import Proto
from passes.ops import infer_shapes

Graph.shape_inference = infer_shapes

Names = str | Iterable[str] | None


def load(
    source: Any,
    *,
    inputs: Names = None,
    outputs: Names = None,
    tags: Names = None,
    signature: str | None = None,
) -> Model:
    """Read a model from a path, a GraphDef or MetaGraphDef, their bytes, a tf.function or a Keras model.

    `inputs` and `outputs` are nodes, tensors or the keys of a signature; left out, they come from the
    signatures, from the record in a GraphDef that graphpass wrote, or from the ends of the graph.
    `tags` picks one of a SavedModel's graphs, and `signature` keeps that signature alone. A string may
    list several names with commas.
    """
    origin, label = ModelOrigin("GraphDef", save, frozen_graph_def), ""
    try:
        with collector_paused():
            if isinstance(source, bytes | bytearray | memoryview):
                label, message = "the bytes given", parse(bytes(source))
            elif hasattr(source, "SerializeToString"):
                label, message = f"the {type(source).__name__} given", parse(source.SerializeToString())
            else:
                is_path = isinstance(source, str | os.PathLike)
                path = Path(os.path.expanduser(os.fsdecode(source))) if is_path else _export(source, origin)
                label = str(path)
                origin.path = locating.model_file(path)
                label, origin.files = str(origin.path), [origin.path.absolute()]
                message = read_streamed(origin.path) or parse(locating.read_model_file(origin.path))
            model = _read(message, origin, _names(tags))
            _choose(model, origin, _names(inputs), _names(outputs), signature)
            model.pin_signatures()
            return model
    except OSError as error:
        raise GraphpassError(f"{error.filename or label}: cannot be read: {error.strerror}") from None
    except GraphpassError as error:
        is_named = origin.path is not None and str(error).startswith(f"{origin.path.parent}{os.sep}")
        raise GraphpassError(f"{label}: {error}" if label and not is_named else str(error)) from None


def _names(given: Names) -> list[str] | None:
    if given is None:
        return None
    return [name.strip() for name in (given.split(",") if isinstance(given, str) else given) if name.strip()]


def _export(source: Any, origin: ModelOrigin) -> Path:
    if "tensorflow" not in sys.modules or not callable(source):
        raise GraphpassError(
            f"cannot load a {type(source).__name__}: "
            "give a path, a GraphDef, its bytes, a tf.function or a Keras model"
        )
    from bindings.export import ExportError, export

    origin.keeps_alive = folder = tempfile.TemporaryDirectory(prefix="graphpass-")
    try:
        export(source, folder.name)
    except ExportError as error:
        raise GraphpassError(str(error)) from error
    return Path(folder.name)


def _read(message: Proto | Model, origin: ModelOrigin, tags: Sequence[str] | None) -> Model:
    prefix = None
    if isinstance(message, SavedModel):
        if origin.path is None:
            raise GraphpassError("is a SavedModel, which needs its folder: give the path")
        # Under another name it may lie among files that are none of its own.
        owns_folder = origin.path.name in locating.SAVED_MODEL_FILES
        origin.kind, origin.path = "SavedModel", origin.path.parent.absolute()
        parts = [origin.path / name for name in locating.SAVED_MODEL_FOLDERS]
        origin.files[:0] = [origin.path] if owns_folder else filter(os.path.exists, parts)
        position = _choose_tags(message.meta_graphs, tags)
        origin.saved_model = without(message, ("meta_graphs",))
        origin.saved_model.meta_graphs.extend(m for at, m in enumerate(message.meta_graphs) if at != position)
        message, prefix = message.meta_graphs[position], origin.path / CHECKPOINT_PREFIX
    elif isinstance(message, MetaGraphDef):
        origin.kind, prefix = "MetaGraph", origin.path.with_suffix("") if origin.path else None
    elif tags:
        raise GraphpassError("is a graph, which has no tags")

    graph = message if isinstance(message, Model) or origin.kind == "GraphDef" else message.graph_def
    model = graph if isinstance(graph, Model) else read_graph_def(graph)
    model.origin = origin
    validate(model)
    attachments.take_out(model)
    if origin.kind != "GraphDef":
        _read_meta_graph(message, model, origin, prefix)
    return model


def _read_meta_graph(message: Proto, model: Model, origin: ModelOrigin, prefix: Path | None) -> None:
    origin.tags = tuple(message.meta_info_def.tags)
    origin.files += [file.absolute() for file in locating.checkpoint_files(prefix)] if prefix else []
    checkpoint = locating.checkpoint_at(prefix) if prefix else None
    # TensorFlow uses the object graph only where there is one tag set.
    has_objects = origin.saved_model is not None and not origin.saved_model.meta_graphs
    origin.meta = meta = MetaGraph(message, model, checkpoint, has_objects)
    if checkpoint is None and meta.saved is not None and meta.saved.entries:
        if origin.saved_model is not None:
            raise GraphpassError(f"{prefix}.index: the checkpoint is missing, and the model has variables")
        origin.notes.append("No checkpoint lies beside the MetaGraph, so its variables stay variables.")
    for file in meta.assets.values():
        if origin.saved_model is not None and not attachments.is_confined(file):
            raise GraphpassError(f"the asset {file!r} lies outside the model's folder")
    meta.pin(model)
    if origin.saved_model is not None and origin.path is not None:
        attachments.find_beside(model, origin.path)
    weights = [node for node in model.graph.find("VarHandleOp") if WEIGHT_ATTR in node.attrs]
    for node in weights:
        check_version(f"the weight {node.name!r}", node.attrs[WEIGHT_ATTR], WEIGHT_VERSION)
    if weights:
        freeze(model, meta, only={node.name for node in weights})


def _choose_tags(meta_graphs: Sequence[Proto], tags: Sequence[str] | None) -> int:
    offered = [set(each.meta_info_def.tags) for each in meta_graphs]
    wanted = set(tags) if tags else offered[0] if len(offered) == 1 else {"serve"}
    if wanted not in offered:
        listed = " or ".join(repr(",".join(sorted(each))) for each in offered)
        lack = f"has no graph tagged {','.join(tags)!r}" if tags else "holds several graphs"
        raise GraphpassError(f"{lack}. Choose the tags {listed}")
    return offered.index(wanted)


def _choose(
    model: Model,
    origin: ModelOrigin,
    inputs: list[str] | None,
    outputs: list[str] | None,
    signature: str | None,
) -> None:
    """Narrow the model to what the caller asked for."""
    meta, graph = origin.meta, model.graph
    recorded = take_interface(graph)
    origin.notes += repair_frozen_variables(graph)
    if recorded is not None and meta is None and outputs is None:
        inputs, outputs = recorded.inputs if inputs is None else inputs, recorded.outputs
    offered = list(model.signatures) or [DEFAULT_KEY]
    if signature is not None and signature not in offered:
        listed = ", ".join(map(repr, offered))
        raise GraphpassError(
            f"has no signature {signature!r}, only {listed}.{suggestion(signature, offered)}"
        )
    if meta is not None and signature in model.signatures:
        meta.keep_signature(model, signature)
    if inputs is None and outputs is None:
        if model.signatures:
            return
        if meta is not None and meta.objects is not None:
            origin.notes.append(f"The model {NO_SIGNATURE}.")
            return

    origin.inferred_inputs, origin.inferred_outputs = inputs is None, outputs is None
    if model.signatures:
        key = DEFAULT_KEY if DEFAULT_KEY in model.signatures else offered[0]
        known = model.signatures[key]
        inputs = inputs and [n if n in graph else known.inputs.get(n, n) for n in inputs]
        outputs = [n if n in graph else known.outputs.get(n, n) for n in outputs or known.outputs.values()]
        origin.inferred_outputs = False
        is_same = set(known.outputs.values()) == {graph.value(n).name for n in outputs if n[0] != "^"}
        if (
            meta
            and is_same
            and (not inputs or set(known.inputs.values()) == {graph.value(n).name for n in inputs})
        ):
            origin.inferred_inputs = False
            meta.keep_signature(model, key)
            return
    is_stored = meta is not None and (meta.checkpoint is not None or origin.saved_model is not None)
    choose_interface(
        model, inputs, outputs or None, is_stored, recorded.inputs if recorded and not meta else ()
    )
    if meta is not None:
        meta.adopt_interface(model)
