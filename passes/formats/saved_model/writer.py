"""From the IR to a SavedModel's folder."""

import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from passes.formats.checkpoint import CheckpointWriter
from passes.formats.files import wire
from passes.formats.files.output import write_pieces
from passes.formats.graphdef import attachments
from passes.formats.graphdef.writer import graph_def_pieces
from passes.formats.meta_graph import collections
from passes.formats.meta_graph.context import MetaGraph
from passes.formats.meta_graph.input_shapes import declare_shapes
from passes.formats.meta_graph.objects import retain
from passes.formats.meta_graph.saver import OBJECT_GRAPH_KEY, Entry, Saved, build_saver
from passes.formats.meta_graph.signatures import write_signatures
from passes.formats.saved_model.locating import SAVED_MODEL_FILES, SAVED_MODEL_FOLDERS
from passes.formats.saved_model.origin import origin_of
from passes.formats.saved_model.warmup import WARMUP_FILE, Changes, changed_signatures, filter_requests
from passes.formats.variables.hoisting import hoist, weight_key
from passes.ir import DType, GraphpassError, Model, Tensor
from passes.ir.collector import collector_paused
from passes.ir.copying import copy_model
from passes.ir.library import drop_functions, used_functions
from passes.ir.traversal import ancestors, keep_only

CHECKPOINT_PREFIX = Path("variables/variables")

# The fingerprint is a hash of the old model.
_REWRITTEN = (*SAVED_MODEL_FILES, "fingerprint.pb", attachments.FOLDER.as_posix())
_SAVED_MODEL_META_GRAPH, _META_GRAPH_GRAPH = 2, 2


def write_saved_model(model: Model, folder: Path) -> None:
    """Make the folder and fill it. The model is left as it is."""
    read = origin_of(model).meta
    is_edited = model.version > 0 or (read is not None and model.signatures != read.signatures)
    with collector_paused():
        model = copy_model(model) if is_edited else model
        source = origin_of(model)
        meta, others = source.meta, source.saved_model
        assert meta is not None and others is not None and source.path is not None
        (folder / CHECKPOINT_PREFIX.parent).mkdir(parents=True)
        skipped = set(_REWRITTEN)
        if not others.meta_graphs:
            skipped.update(f"assets/{file}" for file in meta.dropped_assets)
        if is_edited and _update_meta_graph(model, meta, folder, bool(others.meta_graphs)):
            skipped.add(CHECKPOINT_PREFIX.parent.name)
        elif meta.checkpoint is not None:
            meta.checkpoint.verify()
        if source.path not in source.files:
            skipped.update(set(os.listdir(source.path)).difference(SAVED_MODEL_FOLDERS))
        if meta.objects is None or meta.objects.has_lost_keras:
            skipped.add("keras_metadata.pb")

        content = wire.nested(_META_GRAPH_GRAPH, graph_def_pieces(model, embed_attachments=False))
        content.append(meta.proto.SerializeToString(deterministic=True))
        if meta.objects is not None:
            content.append(
                type(meta.proto)(object_graph_def=meta.objects.proto).SerializeToString(deterministic=True)
            )
    pieces = [others.SerializeToString(deterministic=True), *wire.nested(_SAVED_MODEL_META_GRAPH, content)]
    wire.check_size(pieces, "Too many of its weights are in places that no variable can reach")
    write_pieces(folder / "saved_model.pb", pieces)
    _copy_files(source.path, folder, skipped, has_checkpoint=meta.checkpoint is not None)
    # The requests are for the graph that TF Serving loads.
    is_served = "serve" in source.tags or not others.meta_graphs
    if is_served and (changes := changed_signatures(meta.original_signatures, meta.proto.signature_def)):
        _update_warmup(folder / WARMUP_FILE, changes)
    named = attachments.named_attachments(model)
    attachments.write_beside(model, {*named, *(model.attachments if others.meta_graphs else ())}, folder)


def _update_meta_graph(model: Model, meta: MetaGraph, folder: Path, is_shared: bool) -> bool:
    """Edit a copy of the model into what the file will hold. Returns whether it has a new checkpoint."""
    graph, functions = model.graph, used_functions(model)
    before = ancestors(graph.node(name) for name in meta.saver_nodes if name in graph)
    is_redefined = any(each != meta.signatures.get(key) for key, each in model.signatures.items())
    if is_redefined or not model.endpoints_match_graph:
        meta.drop_objects(model)
    meta.release(model)
    keep_only(graph, ancestors(node for node in graph if node.is_pinned or node not in before))
    drop_functions(model, functions)
    write_signatures(meta.proto, model, meta.signatures)
    lost = [name for name, parts in meta.variable_parts.items() if not all(part in graph for part in parts)]
    meta.forget(model, [name for name in lost if name not in graph])
    listed = meta.listed_variables.intersection(meta.variable_parts).difference(lost)
    collections.trim(meta.proto, graph, set(meta.listed_variables - listed))
    objects, info = meta.objects, meta.proto.meta_info_def
    if objects is not None:
        objects.drop_signatures(model.signatures.__contains__)
        meta.refresh_endpoints(model)
        declare_shapes(model, objects.proto)
    for name in set(info.function_aliases) - set(model.functions):
        del info.function_aliases[name]
    ops = {node.written_op for each in model.graphs for node in each}
    retain(info.stripped_op_list.op, lambda op: op.name in ops)

    saved, weights = meta.saved, dict[str, Tensor]()
    if saved is not None and (objects is None or objects.can_hold_weights):
        taken = meta.checkpoint or () if is_shared else {entry.key for entry in saved.entries}
        weights = hoist(model, objects.early_functions() if objects else (), taken)
    stored = objects.finish(model, weights) if objects else None
    if saved is None:
        return False

    keys = {entry.key for entry in saved.entries}
    keys.update(each.checkpoint_key for node in (stored.nodes if stored else ()) for each in node.attributes)
    keys.update(meta.checkpoint or () if is_shared else ())
    keys.difference_update(map(weight_key, weights))
    saved.variables.update(
        {name: Entry(weight_key(name), "", tensor.dtype) for name, tensor in weights.items()}
    )
    object_graph = stored.SerializeToString(deterministic=True) if stored else None
    _add_saver(model, meta, saved, object_graph, listed)
    if keys or weights or object_graph is not None:
        _write_checkpoint(meta, keys, weights, object_graph, folder)
    return True


def _add_saver(
    model: Model, meta: MetaGraph, saved: Saved, object_graph: bytes | None, listed: Collection[str]
) -> None:
    if not saved.entries and object_graph is None:
        meta.proto.ClearField("saver_def")
        return
    assigns = build_saver(model.graph, saved, object_graph, meta.proto.saver_def)
    for name, assign in assigns.items() if object_graph is None else ():
        if name not in listed and (variable := model.graph.value(name)).dtype is DType.RESOURCE:
            collections.add_variable(meta.proto, variable.node, assign)


def _write_checkpoint(
    meta: MetaGraph, keys: set[str], weights: Mapping[str, Tensor], object_graph: bytes | None, folder: Path
) -> None:
    with CheckpointWriter(folder / CHECKPOINT_PREFIX) as writer:
        # The widest types go first, so that every weight is aligned and can be mapped without a copy.
        for name, tensor in sorted(weights.items(), key=lambda item: -item[1].dtype.numpy.itemsize):
            writer.add(weight_key(name), tensor.array)
        if (old := meta.checkpoint) is not None:
            for key in old.in_file_order():
                if key in keys:
                    writer.copy(old, key)
        if object_graph is not None:
            writer.add(OBJECT_GRAPH_KEY, np.array(object_graph, object))


def _update_warmup(path: Path, changes: Changes) -> None:
    """A link leads out of the model's folder and is not read, so all its requests are dropped."""
    if path.is_symlink() or path.is_file():
        kept = b"" if path.is_symlink() else filter_requests(path.read_bytes(), changes)
        path.unlink()
        if kept:
            path.write_bytes(kept)


def _copy_files(origin: Path, folder: Path, skipped: Collection[str], has_checkpoint: bool) -> None:
    """Copy assets and whatever else lies there. A link that leads out of the folder stays a link."""
    home, pending = Path(os.path.realpath(origin)), [Path()]
    for parent in pending:
        for path in sorted((origin / parent).iterdir()):
            relative, real = parent / path.name, Path(os.path.realpath(path))
            if relative.as_posix() in skipped:
                continue
            is_checkpoint = has_checkpoint and (
                relative == CHECKPOINT_PREFIX.parent or relative.with_suffix("") == CHECKPOINT_PREFIX
            )
            # Plans are written into assets.extra, so that is never a link; its entries may be.
            is_copied = is_checkpoint or (relative == WARMUP_FILE.parent and path.is_dir())
            inside = real.is_relative_to(home)
            is_link = path.is_symlink() or (parent == WARMUP_FILE.parent and not inside)
            if is_link and not is_copied and not (inside and real.is_file()):
                (folder / relative).symlink_to(os.path.relpath(real, home / parent) if inside else real)
            elif path.is_dir():
                (folder / relative).mkdir(exist_ok=True)
                pending.append(relative)
            elif path.is_file():
                if not os.access(path, os.R_OK):
                    raise GraphpassError(f"{path}: cannot be read: permission denied")
                shutil.copyfile(path, folder / relative)
