"""Write a checkpoint, one tensor at a time."""

import os
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from passes.formats.checkpoint import layout
from passes.formats.checkpoint.coding import Buffer, crc32c, mask
from passes.formats.checkpoint.reader import Checkpoint
from passes.formats.checkpoint.table import write_table
from passes.ir.dtypes import DType
from passes.ir.schema import Proto


class CheckpointWriter:
    """A context manager that streams tensors into one shard. The same calls give the same bytes.

    The files appear on a clean exit, and not at all after an exception. A checkpoint that is open
    at the same prefix stays readable.
    """

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self._index_path = layout.index_path(Path(prefix))
        self._shard_path = layout.shard_path(Path(prefix), 0, 1)
        self._shard_path.parent.mkdir(parents=True, exist_ok=True)
        self._partial_path = Path(f"{self._shard_path}.partial")
        self._shard = self._partial_path.open("wb")
        header = layout.BundleHeader(num_shards=1, version={"producer": layout.VERSION})
        self._table: dict[bytes, bytes] = {layout.HEADER_KEY: header.SerializeToString()}

    def add(self, name: str, value: NDArray[Any], dtype: int | None = None) -> None:
        """Strings are arrays of bytes or str. Only quantized types need `dtype`."""
        value = np.asarray(value)
        held = DType.of(value.dtype.newbyteorder("=") if value.dtype.byteorder == ">" else value.dtype)
        if dtype is not None and DType(dtype).numpy != held.numpy:
            raise ValueError(f"tensor {name!r}: cannot store an array of {held} as {DType(dtype)}")
        data: Buffer
        if held == DType.STRING:
            data, crc = layout.encode_strings([s.encode() if isinstance(s, str) else s for s in value.flat])
        else:
            data = layout.bytes_of(value)
            crc = crc32c(data)
        shape = {"dim": [{"size": size} for size in value.shape]}
        entry = layout.BundleEntry(dtype=dtype or held, shape=shape, size=len(data), crc32c=mask(crc))
        self._append(layout.name_key(name), entry, data)

    def copy(self, source: Checkpoint, name: str) -> None:
        """Pass a tensor of any type through as it is stored, with its partitions."""
        for key, entry, data in source.records(name):
            self._append(key, layout.BundleEntry.FromString(entry.SerializeToString()), data)

    def _append(self, key: bytes, entry: Proto, data: Buffer) -> None:
        if key in self._table:
            raise ValueError(f"a checkpoint's names must be unique and not empty: {key!r}")
        if not entry.slices:
            entry.shard_id, entry.offset = 0, self._shard.tell()
            self._shard.write(memoryview(data))  # type: ignore[arg-type]
        self._table[key] = entry.SerializeToString(deterministic=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        try:
            self._shard.close()
            if kind is None:
                self._partial_path.replace(self._shard_path)
                self._partial_path.write_bytes(write_table(self._table))
                self._partial_path.replace(self._index_path)
        finally:
            self._partial_path.unlink(missing_ok=True)
