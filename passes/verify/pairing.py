"""Matching the signatures, inputs and outputs of two models."""

from collections.abc import Mapping
from typing import NamedTuple

from passes.execute.loader import is_saved_model
from passes.ir import Model


class Pairing(NamedTuple):
    """The second model's signature, and its key for each of the first's keys that it has."""

    signature: str
    inputs: dict[str, str]
    outputs: dict[str, str]


def pair(first: Model, second: Model, signature: str) -> Pairing | None:
    """None if the second model lacks the signature. A GraphDef matches any signature."""
    ours, theirs = first.signatures[signature], second.signatures
    is_loose = not (is_saved_model(first) and is_saved_model(second))
    key = next(iter(theirs)) if is_loose and len(theirs) == 1 else signature
    if key not in theirs:
        return None
    return Pairing(
        key,
        _keys(ours.inputs, theirs[key].inputs, is_loose),
        _keys(ours.outputs, theirs[key].outputs, is_loose),
    )


def _keys(ours: Mapping[str, str], theirs: Mapping[str, str], is_loose: bool) -> dict[str, str]:
    """By key; between a graph and anything else also by tensor name, or as the only one."""
    if is_loose and len(ours) == len(theirs) == 1:
        return dict(zip(ours, theirs))
    by_tensor = {tensor: key for key, tensor in theirs.items()} if is_loose else {}
    found = {key: key if key in theirs else by_tensor.get(tensor) for key, tensor in ours.items()}
    return {key: other for key, other in found.items() if other is not None}
