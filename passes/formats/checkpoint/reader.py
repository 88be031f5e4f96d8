"""Read a checkpoint lazily, from memory maps."""

import math
import mmap
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from passes.formats.checkpoint import layout
from passes.formats.checkpoint.coding import DamageError
from passes.formats.checkpoint.table import read_table
from passes.formats.files.wire import LFS_START
from passes.ir.dtypes import DType
from passes.ir.errors import GraphpassError
from passes.ir.schema import Proto

_MAX_RANK = 254
_RELEASED_BYTES = 2**20


@contextmanager
def _reporting_damage(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except (DamageError, DecodeError) as error:
        raise GraphpassError(f"{path}: {what} is damaged: {error}") from None


def _map(path: Path) -> memoryview:
    try:
        if not path.is_file():
            raise GraphpassError(f"{path}: this file of the checkpoint is missing")
        with path.open("rb") as file:
            if file.read(len(LFS_START)) == LFS_START:
                raise GraphpassError(f"{path}: is a Git LFS pointer. Run `git lfs pull` to fetch the model")
            empty = os.fstat(file.fileno()).st_size == 0
            return memoryview(b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise GraphpassError(f"{path}: cannot be read: {error.strerror}") from None


def _release(shard: Any, offset: int, size: int) -> None:
    """Give back the pages of a weight that a pass has replaced. They are read again if need be."""
    if hasattr(shard, "madvise"):
        start = offset - offset % mmap.PAGESIZE
        shard.madvise(mmap.MADV_DONTNEED, start, offset + size - start)


class Checkpoint(Mapping[str, NDArray[Any]]):
    """The tensors at a prefix such as `model/variables/variables`, by name, in sorted order.

    Opening checks the index and the sizes of the shards. Each read checks that tensor's checksum,
    and nothing is cached. Numbers are read-only views of the file. Strings are object arrays of bytes;
    so are variants, each a serialized VariantTensorDataProto. Damage raises GraphpassError.
    """

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.prefix = Path(prefix)
        self._index_path = layout.index_path(self.prefix)
        self._refuse_version_1()
        with _reporting_damage(self._index_path, "the checkpoint's index"):
            table = read_table(bytes(_map(self._index_path)))
            self._shard_count = self._read_header(table.pop(layout.HEADER_KEY, None))
            self._entries = {key: layout.BundleEntry.FromString(value) for key, value in table.items()}
            self._shards: dict[int, memoryview] = {}
            for entry in self._entries.values():
                self._check(entry)
        self._named = {
            key.decode(errors="surrogateescape"): entry
            for key, entry in self._entries.items()
            if not key.startswith(layout.SLICE_KEY_PREFIX)
        }

    def __iter__(self) -> Iterator[str]:
        return iter(self._named)

    def __len__(self) -> int:
        return len(self._named)

    def __contains__(self, name: object) -> bool:
        return name in self._named

    def dtype(self, name: str) -> DType:
        return DType(self._named[name].dtype)

    def shape(self, name: str) -> tuple[int, ...]:
        return layout.shape_of(self._named[name])

    def in_file_order(self) -> list[str]:
        """The names, in the order in which the tensors were written."""
        return sorted(self, key=lambda name: (self._named[name].shard_id, self._named[name].offset))

    def __getitem__(self, name: str) -> NDArray[Any]:
        entry = self._named[name]
        if not entry.slices:
            return self._decode(name, entry)
        with _reporting_damage(self._index_path, f"the partitioned tensor {name!r}"):
            return self._assemble(name, entry)

    def records(self, name: str) -> Iterator[tuple[bytes, Proto, memoryview]]:
        """The key, entry and verified bytes of the tensor and of each of its slices, whatever its type."""
        entry = self._named[name]
        if entry.slices:
            with _reporting_damage(self._index_path, f"the partitioned tensor {name!r}"):
                parts = {key: self._entries[key] for key, _ in self._slices(name, entry)}
            yield layout.name_key(name), entry, memoryview(b"")
        else:
            parts = {layout.name_key(name): entry}
        for key, part in parts.items():
            yield key, part, self._read(name, part)[0]

    def verify(self) -> None:
        """Raise unless every tensor passes its checksum."""
        for key, entry in self._entries.items():
            if not entry.slices:
                self._read(key.decode(errors="surrogateescape"), entry)

    def _refuse_version_1(self) -> None:
        if os.path.exists(self._index_path) or not os.path.isdir(self.prefix.parent):
            return
        shards = (self.prefix, *self.prefix.parent.glob("*-00000-of-?????"))
        for path in shards:
            if path.name.split("-00000-of-")[0] == self.prefix.name and os.path.isfile(path):
                raise GraphpassError(
                    f"{path}: has no {self._index_path.name} beside it. Checkpoints in the single-file "
                    "format of TensorFlow 0.11 and older are not read: restore and save it with a newer one"
                )

    def _read_header(self, encoded: bytes | None) -> int:
        if encoded is None:
            raise DamageError("it has no header")
        header = layout.BundleHeader.FromString(encoded)
        if header.version.min_consumer > layout.VERSION or layout.VERSION in header.version.bad_consumers:
            raise GraphpassError(f"{self._index_path}: unknown checkpoint version {header.version.producer}")
        if header.endianness != header.LITTLE:
            raise GraphpassError(f"{self._index_path}: big-endian checkpoints are not read")
        return int(header.num_shards)

    def _shard_path(self, entry: Proto) -> Path:
        return layout.shard_path(self.prefix, entry.shard_id, self._shard_count)

    def _check(self, entry: Proto) -> None:
        shape = layout.shape_of(entry)
        if len(shape) > _MAX_RANK or min((*shape, entry.offset, entry.size, entry.shard_id)) < 0:
            raise DamageError("an entry has an impossible shape or position")
        if entry.slices:
            return
        if entry.shard_id >= self._shard_count:
            raise DamageError(f"an entry lies in shard {entry.shard_id} of {self._shard_count}")
        if entry.shard_id not in self._shards:
            self._shards[entry.shard_id] = _map(self._shard_path(entry))
        size, needed = len(self._shards[entry.shard_id]), entry.offset + entry.size
        if size < needed:
            raise GraphpassError(
                f"{self._shard_path(entry)}: is truncated: it has {size} bytes, and the index needs {needed}"
            )

    def _read(self, name: str, entry: Proto) -> tuple[memoryview, list[bytes]]:
        data = self._shards[entry.shard_id][entry.offset : entry.offset + entry.size]
        with _reporting_damage(self._shard_path(entry), f"tensor {name!r}"):
            return data, layout.verify(data, entry)

    def _decode(self, name: str, entry: Proto) -> NDArray[Any]:
        data, elements = self._read(name, entry)
        shape = layout.shape_of(entry)
        dtype = DType(entry.dtype)
        if not dtype.has_numpy and dtype != DType.VARIANT:
            raise GraphpassError(f"{self._index_path}: tensor {name!r} has unreadable type {dtype}")
        try:
            if dtype in (DType.STRING, DType.VARIANT):
                return np.array(elements, object).reshape(shape)
            flat = np.frombuffer(data, dtype.numpy)
            array = flat.reshape(shape)
        except ValueError:
            raise GraphpassError(
                f"{self._index_path}: tensor {name!r} is damaged: {len(data)} bytes do not make shape {shape}"
            ) from None
        if entry.size >= _RELEASED_BYTES:
            weakref.finalize(flat, _release, data.obj, entry.offset, entry.size).atexit = False
        # Tensors are packed without padding, and native code expects alignment.
        return array if array.flags.aligned else array.copy()

    def _slices(self, name: str, entry: Proto) -> list[tuple[bytes, tuple[slice, ...]]]:
        """The key of each slice, and the region that it fills."""
        shape = layout.shape_of(entry)
        slices = []
        for extents in map(layout.extents_of, entry.slices):
            if len(extents) != len(shape):
                raise DamageError("a slice has another rank")
            key = layout.slice_key(name, extents)
            part = self._entries.get(key)
            if part is None or part.slices:
                raise DamageError("a slice is missing")
            sizes = tuple(full if length == -1 else length for (_, length), full in zip(extents, shape))
            region = tuple(slice(start, start + size) for (start, _), size in zip(extents, sizes))
            inside = all(span.start >= 0 and span.stop <= full for span, full in zip(region, shape))
            if not inside or layout.shape_of(part) != sizes or part.dtype != entry.dtype:
                raise DamageError("a slice does not fit")
            slices.append((key, region))
        return slices

    def _assemble(self, name: str, entry: Proto) -> NDArray[Any]:
        slices = self._slices(name, entry)
        shape = layout.shape_of(entry)
        parts = [self._entries[key] for key, _ in slices]
        # Both are checked before anything is allocated, so that memory is bounded by the files' size.
        if sum(math.prod(layout.shape_of(part)) for part in parts) != math.prod(shape):
            raise DamageError("its slices do not add up to its shape")
        if sum(part.size for part in parts) > sum(map(len, self._shards.values())):
            raise DamageError("its slices share their bytes")
        pieces = [self._decode(name, part) for part in parts]
        try:
            whole, filled = np.empty(shape, pieces[0].dtype), np.zeros(shape, bool)
        except ValueError:
            raise DamageError(f"no array has shape {shape}") from None
        for piece, (_, region) in zip(pieces, slices):
            whole[region or ...] = piece
            filled[region] = True
        if not filled.all():
            raise DamageError("its slices overlap")
        return whole
