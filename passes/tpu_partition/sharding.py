"""XLA's sharding annotations, read from every form that they take and written in the plain one."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from google.protobuf.message import DecodeError

from passes.ir import GraphpassError, Node
from passes.ir.schema import Proto, message_class
from passes.tpu_partition.markers import SHARDING_ATTRS, bytes_of

# Far above any real mesh: a few bytes of the iota form must not make us list billions of cores.
MAX_CORES = 65_536

_TILED_TEXT = re.compile(
    r"devices=\[(?P<tiles>[\d,]+)\]"
    r"(?:<=\[(?P<iota>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?|(?P<cores>[\d,]+))"
    r"(?:(?P<copied>last_tile_dim_replicate)|last_tile_dims=\{(?P<trailing>[a-z,]+)\})?"
)
_TUPLE_ENTRY = re.compile(r"\{(?:[^{}]|\{[^{}]*\})*\}")


class Kind(IntEnum):
    """Numbered as in `xla.OpSharding`, where tiled is called OTHER."""

    REPLICATED = 0
    MAXIMAL = 1
    TUPLE = 2
    TILED = 3
    MANUAL = 4
    UNKNOWN = 5
    UNREDUCED = 6


@dataclass(frozen=True)
class Sharding:
    """Equal layouts compare equal, whichever form they were read from."""

    kind: Kind
    # Into how many pieces each axis of the tensor is cut, and how many cores hold each tile.
    pieces: tuple[int, ...] = ()
    copies: int = 1
    # The core of each copy of each tile, row-major; for a maximal sharding, its one core.
    cores: tuple[int, ...] = ()
    entries: tuple[Sharding, ...] = ()

    @property
    def leaves(self) -> tuple[Sharding, ...]:
        return self.entries if self.kind is Kind.TUPLE else (self,)

    @property
    def is_in_core_order(self) -> bool:
        """Whether core i holds the tile that comes i-th, so that TensorFlow's two compilers agree on it."""
        return all(core // self.copies == place // self.copies for place, core in enumerate(self.cores))

    def __str__(self) -> str:
        """As HLO text."""
        if self.kind is Kind.TUPLE:
            return "{" + ", ".join(map(str, self.entries)) + "}"
        if self.kind is Kind.MAXIMAL:
            return f"{{maximal device={_listed(self.cores)}}}"
        if self.kind is not Kind.TILED:
            return f"{{{self.kind.name.lower()}}}"
        suffix = " last_tile_dim_replicate" if self.copies > 1 else ""
        return f"{{devices=[{_listed(self._tiles)}]{_listed(self.cores)}{suffix}}}"

    def serialized(self) -> bytes:
        """The bytes of a replicated or tiled sharding."""
        proto = message_class("xla.OpSharding")(
            type=self.kind,
            tile_assignment_dimensions=self._tiles,
            tile_assignment_devices=self.cores,
            replicate_on_last_tile_dim=self.copies > 1,
        )
        return bytes(proto.SerializeToString(deterministic=True))

    @property
    def _tiles(self) -> tuple[int, ...]:
        return (*self.pieces, self.copies) if self.copies > 1 else self.pieces


def shardings_of(node: Node) -> list[Sharding]:
    """One for each sharding attribute of the node; the last one decides."""
    found = []
    for key in SHARDING_ATTRS:
        if key in node.attrs:
            try:
                found.append(decode(bytes_of(node.attrs[key])))
            except GraphpassError as error:
                raise GraphpassError(f"{key} {error}") from None
    return found


def sharding_of(node: Node) -> Sharding | None:
    found = shardings_of(node)
    return found[-1] if found else None


@functools.lru_cache(maxsize=256)
def decode(raw: bytes) -> Sharding:
    """Read a serialized `xla.OpSharding`, or HLO text. Empty bytes mean replicated."""
    try:
        if raw.startswith(b"{"):
            return _from_text(raw.decode())
        proto = message_class("xla.OpSharding").FromString(raw)
        if proto.type == Kind.TUPLE:
            return Sharding(Kind.TUPLE, entries=tuple(map(_from_proto, proto.tuple_shardings)))
        return _from_proto(proto)
    except (DecodeError, ArithmeticError, LookupError, ValueError):
        raise GraphpassError(f"is neither an xla.OpSharding nor HLO text: {raw[:60]!r}") from None


def _from_proto(proto: Proto) -> Sharding:
    if proto.HasField("named_sharding"):
        return _from_mesh(proto.named_sharding)
    kind = Kind(proto.type)
    if kind is not Kind.TILED:
        return Sharding(kind, cores=tuple(proto.tile_assignment_devices) if kind is Kind.MAXIMAL else ())
    cores = proto.tile_assignment_devices
    if proto.iota_reshape_dims:
        cores = _iota(proto.iota_reshape_dims, proto.iota_transpose_perm)
    trailing = [Kind.REPLICATED] if proto.replicate_on_last_tile_dim else map(Kind, proto.last_tile_dims)
    return _tiled(list(proto.tile_assignment_dimensions), cores, list(trailing))


def _from_text(text: str) -> Sharding:
    text = re.sub(r"\s|metadata=\{[^{}]*\}", "", text)
    if not text.startswith("{{"):
        return _leaf_from_text(text)
    entries = _TUPLE_ENTRY.findall(text[1:-1])
    if "{" + ",".join(entries) + "}" != text:
        raise ValueError(text)
    return Sharding(Kind.TUPLE, entries=tuple(map(_leaf_from_text, entries)))


def _leaf_from_text(text: str) -> Sharding:
    if not text.endswith("}"):
        raise ValueError(text)
    body = text[1:-1]
    if body in ("replicated", "manual", "unknown", "unreduced"):
        return Sharding(Kind[body.upper()])
    if body.startswith("maximaldevice="):
        return Sharding(Kind.MAXIMAL, cores=(int(body.partition("=")[2]),))
    if (match := _TILED_TEXT.fullmatch(body)) is None:
        raise ValueError(text)
    tiles, iota, order, cores = (
        [int(word) for word in match[key].split(",")] if match[key] else []
        for key in ("tiles", "iota", "order", "cores")
    )
    words = "replicated" if match["copied"] else match["trailing"] or ""
    trailing = [Kind[word.upper()] for word in words.split(",") if word]
    return _tiled(tiles, _iota(iota, order) if iota else cores, trailing)


def _from_mesh(named: Proto) -> Sharding:
    """The form that names, for each axis of the tensor, the axes of a mesh of cores that cut it."""
    mesh = named.mesh
    if named.manual_axes or named.unreduced_axes:
        return Sharding(Kind.MANUAL if named.manual_axes else Kind.UNREDUCED)
    if not mesh.axes and mesh.device_ids:
        return Sharding(Kind.MAXIMAL, cores=tuple(mesh.device_ids))
    if not any(dim.axes for dim in named.dim_shardings):
        return Sharding(Kind.REPLICATED)
    sizes = [axis.size for axis in mesh.axes]
    places = _iota(sizes, ())
    cores = list(mesh.device_ids) or places
    if mesh.iota_transform.reshape_dims:
        cores = _iota(mesh.iota_transform.reshape_dims, mesh.iota_transform.transpose_perm)
    tile_of, pieces = np.zeros(len(places), np.int64), []
    for dim in named.dim_shardings:
        pieces.append(1)
        for axis in dim.axes:
            index, part = axis.mesh_axis_index, axis.sub_axis_info
            size = part.size or sizes[index]
            stride = math.prod(sizes[index:]) // (max(part.pre_size, 1) * size)
            if stride < 1:
                raise ValueError(stride)
            tile_of = tile_of * size + np.array(places) // stride % size
            pieces[-1] *= size
    ordered = [cores[place] for place in np.argsort(tile_of, kind="stable")]
    return _tiled([*pieces, len(places) // math.prod(pieces)], ordered, [Kind.REPLICATED])


def _iota(shape: Sequence[int], order: Sequence[int]) -> list[int]:
    if min(shape) < 1 or math.prod(shape) > MAX_CORES:
        raise GraphpassError(f"has a mesh of shape {list(shape)}; it can have 1 to {MAX_CORES} cores")
    mesh = np.arange(math.prod(shape)).reshape(shape)
    return [int(core) for core in (mesh.transpose(order) if order else mesh).flat]


def _tiled(tiles: list[int], cores: Iterable[int], trailing: list[Kind]) -> Sharding:
    """`trailing` says what the last entries of `tiles`, which are no axes of the tensor, stand for."""
    listed, rank = tuple(cores), len(tiles) - len(trailing)
    if rank < 0 or min(tiles, default=0) < 1 or math.prod(tiles) != len(listed):
        raise GraphpassError(f"has the tiling {tiles}, which does not fit its {len(listed)} cores")
    if len(set(listed)) != len(listed):
        raise GraphpassError(f"lists a core twice: {list(listed)}")
    for kind in trailing:
        if kind is not Kind.REPLICATED:
            return Sharding(Kind.MANUAL if kind is Kind.MANUAL else Kind.UNREDUCED)
    pieces, copies = tuple(tiles[:rank]), math.prod(tiles[rank:])
    # The order among the cores that hold the same tile means nothing.
    groups = (sorted(listed[start : start + copies]) for start in range(0, len(listed), copies))
    return Sharding(Kind.TILED, pieces, copies, tuple(core for group in groups for core in group))


def _listed(numbers: Iterable[int]) -> str:
    return ",".join(map(str, numbers))
