"""Editing a model's inputs and outputs. `Model` documents each function."""

from __future__ import annotations

import copy
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Literal

from passes.ir.attrs import ShapeAttr
from passes.ir.dtypes import DType
from passes.ir.errors import GraphpassError, suggestion
from passes.ir.guards import guard_of
from passes.ir.node import Value
from passes.ir.shape import Dim
from passes.ir.traversal import ancestors

if TYPE_CHECKING:
    from passes.ir.model import Model, Signature

Side = Literal["inputs", "outputs"]
DEFAULT_KEY = "serving_default"


def pin_signatures(model: Model) -> None:
    """Pin the tensors that the signatures have gained since the last call, and release those they lost."""
    graph, before = model.graph, model.pinned_signatures
    if model.signatures == before:
        return
    sides = []
    for side in ("inputs", "outputs"):
        old, new = _tensors(before, side), _tensors(model.signatures, side)
        try:
            added = [graph.value(name).name for name in new if name not in old]
        except GraphpassError as error:
            raise GraphpassError(f"one of a signature's {side} is missing: {error}") from None
        kept = [name for name in getattr(graph, side) if name in new or name not in old]
        sides.append(tuple(dict.fromkeys([*kept, *added])))
    is_moved = sides != [graph.inputs, graph.outputs]
    if is_moved:
        graph.set_interface(sides[0], sides[1], graph.targets)
    if is_moved or before:
        model.touch()
    model.pinned_signatures = copy.deepcopy(model.signatures)


def _tensors(signatures: Mapping[str, Signature], side: str) -> dict[str, None]:
    names = (name for each in signatures.values() for name in getattr(each, side).values())
    return dict.fromkeys(name if ":" in name else f"{name}:0" for name in names)


def signature_key(model: Model, wanted: str | None) -> str:
    """Left out, it is the only one or `serving_default`."""
    key = wanted or (next(iter(model.signatures)) if len(model.signatures) == 1 else DEFAULT_KEY)
    if key not in model.signatures:
        raise GraphpassError(f"the model has no signature {key!r}; it has {list(model.signatures)}")
    return key


def find(model: Model, side: Side, key: str | None, signature: str | None) -> Value:
    tensors = _side(model, side, signature)
    if key is None and len(tensors) == 1:
        (key,) = tensors
    if key is None or key not in tensors:
        problem = "name one of the " + side if key is None else f"there is no {side[:-1]} {key!r}"
        raise GraphpassError(f"{problem}: the signature has {list(tensors)}.{suggestion(key or '', tensors)}")
    return model.graph.value(tensors[key])


def add_input(
    model: Model, key: str, dtype: DType, shape: Iterable[Dim | None] | None, signature: str | None
) -> Value:
    tensors = _side(model, "inputs", signature, unused=key)
    if _keys_are_node_names(model):
        name = _vacated(model, key)
    else:
        name = legal_node_name(f"{signature_key(model, signature)}_{key}")
    value = model.graph.add(
        "Placeholder", (), {"dtype": dtype, "shape": ShapeAttr.of(shape)}, name=name
    ).output
    tensors[key] = value.name
    pin_signatures(model)
    model.graph.update_shapes()
    return value


def add_output(model: Model, key: str, value: Value, signature: str | None) -> None:
    tensors = _side(model, "outputs", signature, unused=key)
    if value.node.graph is not model.graph or value.node.is_removed:
        raise GraphpassError(f"{value.name} cannot be an output: it is not in the model's main graph")
    if guard_of(value.node).frames:
        raise GraphpassError(f"{value.name} cannot be an output: it is inside a loop")
    if _keys_are_node_names(model) and value.name not in (key, f"{key}:0"):
        value = model.graph.add("Identity", [value], name=_vacated(model, key)).output
    tensors[key] = value.name
    pin_signatures(model)


def remove(model: Model, side: Side, key: str, signature: str | None) -> None:
    value, graph = find(model, side, key, signature), model.graph
    if side == "inputs" and value.node.op in ("Placeholder", "PlaceholderV2"):
        for output, name in _side(model, "outputs", signature).items():
            if value.node in ancestors([graph.value(name).node], through_feeds=False):
                raise GraphpassError(f"the input {key!r} cannot be removed: the output {output!r} needs it")
    del _side(model, side, signature)[key]
    pin_signatures(model)
    if side == "inputs" and not value.node.is_used:
        graph.remove(value.node)


def rename(model: Model, side: Side, old: str, new: str, signature: str | None) -> None:
    value, tensors = find(model, side, old, signature), _side(model, side, signature, unused=new)
    order = [new if key == old else key for key in tensors]
    if _keys_are_node_names(model) and value.node.name != new:
        _vacated(model, new)
    del tensors[old]
    pin_signatures(model)
    if _keys_are_node_names(model) and len(value.node.outputs) == 1 and not value.node.is_pinned:
        model.graph.rename(value.node, new)
    if side == "outputs":
        add_output(model, new, value, signature)
    else:
        tensors[new] = value.name
    _reorder(tensors, order)
    pin_signatures(model)


def redirect_outputs(model: Model, old: Value, new: Value) -> None:
    """Make each output that is `old` be `new`, under the same key."""
    for signature, each in model.signatures.items():
        order = list(each.outputs)
        for key in [key for key in order if model.graph.value(each.outputs[key]) is old]:
            del each.outputs[key]
            pin_signatures(model)
            add_output(model, key, new, signature)
        _reorder(each.outputs, order)


def legal_node_name(name: str) -> str:
    return re.sub(r"^(?![A-Za-z0-9.])", "n", re.sub(r"[^A-Za-z0-9_./-]", "_", name))


def _side(model: Model, side: Side, signature: str | None, unused: str | None = None) -> dict[str, str]:
    pin_signatures(model)
    tensors: dict[str, str] = getattr(model.signatures[signature_key(model, signature)], side)
    if unused in tensors:
        raise GraphpassError(f"the signature already has an {side[:-1]} {unused!r}")
    return tensors


def _reorder(tensors: dict[str, str], keys: list[str]) -> None:
    for key in keys:
        tensors[key] = tensors.pop(key)


def _keys_are_node_names(model: Model) -> bool:
    """A GraphDef stores no signature, so its callers know the nodes' names alone."""
    return model.origin is None or not model.origin.stores_signatures


def _vacated(model: Model, name: str) -> str:
    """Free a name for an input or output, by renaming any inner node that has it."""
    graph = model.graph
    if name != legal_node_name(name):
        raise GraphpassError(f"{name!r} cannot name a node, as a GraphDef's input or output must")
    if name in graph:
        if graph.node(name).is_pinned:
            raise GraphpassError(f"the name {name!r} is taken by a node that callers feed, fetch or run")
        graph.rename(graph.node(name), graph.unique_name(f"{name}/inner"))
    return name
