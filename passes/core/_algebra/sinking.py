"""Moving transposes through a region of ops that work in any layout."""

from __future__ import annotations

import graphlib
import math
from collections.abc import Collection, Sequence
from typing import TypeAlias

import numpy as np

from passes.core._algebra.facts import axis_of, permutation, transpose
from passes.ir import Node, Value, is_pure
from passes.manager import Builder, Outcome, rule

Order: TypeAlias = tuple[int, ...]

_PADS = ("Pad", "PadV2", "MirrorPad")
# A transposed copy of a constant that has other readers adds to the model.
_MAX_COPIED_BYTES = 16384
# With more axes, whether TensorFlow can broadcast depends on their order.
_MAX_RANK = 5


@rule("Transpose")
def sink_transposes(build: Builder, movable: Collection[str], rejected: set[tuple[Node, Order]]) -> Outcome:
    """Run the whole region that this Transpose feeds in the layout before it, if that saves transposes.

    `movable` names the elementwise ops that may be part of it. `rejected` remembers the regions that
    were not worth it, which keeps the search linear.
    """
    if (order := permutation(build.node.output)) is None or len(order) > _MAX_RANK:
        return None
    seeds = [user for user in build.node.output.users if (user, order) not in rejected]
    region = _grow(seeds, order, movable)
    if not region or not _saves_transposes(region, order):
        rejected.update((node, order) for node in region)
        return None
    sources = {node: [value.node for value in data if value.node in region] for node, data in region.items()}
    for node in graphlib.TopologicalSorter(sources).static_order():
        local = Builder(node)
        node.graph.replace(node, transpose(local, _before_transposing(local, order), order))
    return True


def _grow(pending: list[Node], order: Order, movable: Collection[str]) -> dict[Node, list[Value]]:
    """The connected ops that can change layout, each with the computed inputs that change with it."""
    region, seen = {}, set(pending)
    for node in pending:
        if (data := _data_inputs(node, order, movable)) is not None:
            region[node] = data
            for neighbour in (*(value.node for value in data), *node.output.users):
                if neighbour not in seen:
                    seen.add(neighbour)
                    pending.append(neighbour)
    return region


def _data_inputs(node: Node, order: Order, movable: Collection[str]) -> list[Value] | None:
    rank, inputs = len(order), node.inputs
    if node.op in movable:
        data = [value for value in inputs if value.rank != 0]
    elif node.op == "ConcatV2" and axis_of(inputs[-1].constant, rank) is not None:
        data = list(inputs[:-1])
    elif (node.op in _PADS and (margins := inputs[1].tensor) is not None and margins.shape == (rank, 2)) or (
        node.op == "BiasAdd"
        and rank > 2
        and order[1 if node.attr("data_format") == "NCHW" else -1] == rank - 1
    ):
        data = [inputs[0]]
    else:
        return None
    if node.output.rank != rank or node.control_inputs or node.control_users or not is_pure(node):
        return None
    for value in data:
        if (tensor := value.tensor) is None:
            if value.rank != rank:
                return None
        elif tensor.nbytes > _MAX_COPIED_BYTES and (tensor.is_splat or not value.has_one_use):
            return None
    return [value for value in data if value.tensor is None]


def _saves_transposes(region: dict[Node, list[Value]], order: Order) -> bool:
    removed, added = list[Value](), list[Value]()
    inverse = tuple(np.argsort(order).tolist())
    for value in dict.fromkeys(
        value for data in region.values() for value in data if value.node not in region
    ):
        if permutation(value) is not None and value.node.inputs[0].node in region:
            # A Transpose between two of its ops is needed in any layout, yet would count as removed.
            return False
        if permutation(value) != order:
            added += [value for user in value.users if user in region]
        elif not _is_read_outside(value, region) and not value.node.control_users:
            removed.append(value)
    for node in region:
        if _is_read_outside(node.output, region):
            added.append(node.output)
        removed += [user.output for user in node.output.users if _order_of(user) == inverse]
    return len(added) < len(removed) and _volume(added) <= _volume(removed)


def _order_of(node: Node) -> Order | None:
    return permutation(node.output) if node.op == "Transpose" else None


def _is_read_outside(value: Value, region: Collection[Node]) -> bool:
    """Another Transpose does not count, since the two will merge."""
    return value.is_output or any(user not in region and _order_of(user) is None for user in value.users)


def _volume(values: Sequence[Value]) -> int:
    return sum(math.prod(size for size in value.shape or () if isinstance(size, int)) for value in values)


def _before_transposing(build: Builder, order: Order) -> Value:
    """The builder's node as it would be if its inputs had not been transposed by `order`."""
    node, rank, inverse = build.node, len(order), np.argsort(order)

    def restore(value: Value) -> Value:
        if value.rank == 0:
            return value
        if (array := value.constant) is not None:
            full = array.reshape((1,) * (rank - array.ndim) + array.shape)
            return build.constant(full.transpose(inverse), value.dtype)
        return value.node.inputs[0] if permutation(value) == order else transpose(build, value, inverse)

    first, *rest = node.inputs
    if node.op == "BiasAdd":
        return build.like(node, restore(first), *rest, data_format="NHWC")
    if node.op in _PADS:
        return build.like(
            node, restore(first), build.constant(np.asarray(rest[0].constant)[inverse]), *rest[1:]
        )
    if node.op == "ConcatV2":
        axis = order[int(np.asarray(rest[-1].constant))]
        return build.like(node, *map(restore, node.inputs[:-1]), build.constant(axis))
    return build.like(node, *map(restore, node.inputs))
