"""How a partitioned input or output lays a tensor out, and the plain ops that do the same."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from passes.ir import GraphpassError, Node, Value
from passes.manager import Builder
from passes.ops.families.tpu import held_shape
from passes.tpu_partition.markers import PARTITIONED_INPUT, PARTITIONED_OUTPUT, SHARDING_ATTRS
from passes.tpu_partition.sharding import Kind, Sharding, sharding_of

_T = TypeVar("_T")

# TensorFlow's limit.
_MAX_RANK = 254


@dataclass(frozen=True)
class Layout:
    """Shards come in row-major order of their tiles, the copies of a tile side by side."""

    # Into how many pieces each axis is cut, up to the last axis that is cut at all.
    pieces: tuple[int, ...]
    copies: int = 1

    @classmethod
    def of(cls, pieces: Sequence[int], copies: int = 1) -> Layout:
        end = max((axis + 1 for axis, count in enumerate(pieces) if count != 1), default=0)
        return cls(tuple(pieces[:end]), copies)

    @property
    def is_replicated(self) -> bool:
        return not self.pieces

    @property
    def is_partly_replicated(self) -> bool:
        return bool(self.pieces) and self.copies > 1

    @property
    def shard_count(self) -> int:
        return math.prod(self.pieces) * self.copies

    def __str__(self) -> str:
        if self.is_replicated:
            return "replicated"
        tiles = "x".join(map(str, self.pieces)) + " tiles"
        return tiles if self.copies == 1 else f"{tiles}, {self.copies} copies of each"

    def padded(self, rank: int) -> tuple[int, ...]:
        return self.pieces + (1,) * (rank - len(self.pieces))

    def sharding(self, rank: int) -> Sharding:
        if self.is_replicated:
            return Sharding(Kind.REPLICATED)
        return Sharding(Kind.TILED, self.padded(rank), self.copies, tuple(range(self.shard_count)))

    def one_of_each(self, shards: Sequence[_T]) -> list[_T]:
        """The first copy of each tile."""
        return list(shards[:: self.copies])

    def join(self, build: Builder, tiles: Sequence[Value]) -> Value:
        """Concatenate one copy of each tile."""
        for axis, count in reversed(self._cuts):
            rows = [tiles[start : start + count] for start in range(0, len(tiles), count)]
            tiles = [build.op("ConcatV2", *row, build.constant(axis)) for row in rows]
        return tiles[0]

    def cut(self, build: Builder, whole: Value) -> list[Value]:
        """Split a tensor into all its shards."""
        tiles = [whole]
        for axis, count in self._cuts:
            splits = [build.multi_op("Split", build.constant(axis), tile, num_split=count) for tile in tiles]
            tiles = [piece for split in splits for piece in split]
        return [tile for tile in tiles for _ in range(self.copies)]

    @property
    def _cuts(self) -> list[tuple[int, int]]:
        return [(axis, count) for axis, count in enumerate(self.pieces) if count > 1]


def shards_of(node: Node) -> Sequence[Value]:
    return node.inputs if node.op in PARTITIONED_INPUT else node.outputs


def is_packed(node: Node) -> bool:
    return bool(node.attr("is_packed", False))


def rank_of(node: Node) -> int | None:
    """The rank of the tensor or variable that a partitioned op lays out."""
    shapes = (held_shape(value) for value in node.inputs)
    return next((len(shape) for shape in shapes if shape is not None), None)


def layout_of(node: Node) -> Layout:
    """What the attributes of a partitioned op say; raises if they make no sense. Needs inferred shapes."""
    count, rank = len(shards_of(node)), rank_of(node)
    if not node.op.endswith("V2"):
        axis = node.attr("partition_dim")
        if type(axis) is not int or not -1 <= axis < (_MAX_RANK if rank is None else rank):
            raise GraphpassError(
                f"partition_dim is {axis}, and the rank is {'unknown' if rank is None else rank}"
            )
        return Layout.of((), count) if axis == -1 else Layout.of((1,) * axis + (count,))

    dims = node.attr("partition_dims")
    if type(dims) is not tuple or not all(type(size) is int and size > 0 for size in dims):
        raise GraphpassError(f"partition_dims is {dims}, not a list of positive numbers")
    if not dims and node.op in PARTITIONED_INPUT:
        return Layout.of((), count)
    if rank is None:
        sharding = sharding_of(node)
        rank = len(dims) - (sharding is not None and sharding.copies > 1)
    if len(dims) < rank:
        raise GraphpassError(f"partition_dims is {list(dims)}, which is shorter than the rank, {rank}")
    return Layout.of(dims[:rank], math.prod(dims[rank:]))


def disagreement(node: Node) -> str | None:
    """Why TensorFlow's two TPU compilers would give a partitioned op different values, if they would."""
    layout, sharding = layout_of(node), sharding_of(node)
    if sharding is not None and not sharding.is_in_core_order:
        return f"TensorFlow's two TPU compilers disagree on which shard is which tile of {sharding}"
    if node.op in PARTITIONED_OUTPUT and layout.is_partly_replicated:
        return f"TensorFlow's two TPU compilers disagree on the results of an output with {layout}"
    return None


def sharding_attrs(node: Node) -> dict[str, Any]:
    return {key: node.attrs[key] for key in SHARDING_ATTRS if key in node.attrs}


def add_input(build: Builder, shards: Sequence[Value], layout: Layout, rank: int, **attrs: Any) -> Value:
    """Add a partitioned input."""
    dims = () if layout.is_replicated else layout.padded(rank) + (layout.copies,) * (layout.copies > 1)
    return build.op("TPUPartitionedInputV2", *shards, partition_dims=dims, **attrs)


def add_output(build: Builder, whole: Value, layout: Layout, rank: int, **attrs: Any) -> Sequence[Value]:
    """Add a partitioned output that is tiled or replicated, not both."""
    attrs["num_splits"] = layout.shard_count
    if layout.is_replicated:
        # TensorFlow cannot import a replicated output in the V2 form.
        return build.multi_op("TPUPartitionedOutput", whole, partition_dim=-1, **attrs)
    return build.multi_op("TPUPartitionedOutputV2", whole, partition_dims=layout.padded(rank), **attrs)
