"""A small checkpoint, and ways to put other bytes in its index."""

import struct

import numpy as np

from passes.formats.checkpoint import CheckpointWriter, layout
from passes.formats.checkpoint.coding import crc32c, mask
from passes.formats.checkpoint.table import MAGIC, read_table, write_table
from passes.formats.files.wire import varint

INDEX, SHARD = "c.index", "c.data-00000-of-00001"
TENSORS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "s": np.array([b"ab", b""], object)}


def write(folder):
    """Two tensors, and `p`, whose two slices both hold the bytes of `w`."""
    with CheckpointWriter(folder / "c") as writer:
        for name, value in TENSORS.items():
            writer.add(name, value)
        writer.add("padding", np.zeros(8))
    table = read_table((folder / INDEX).read_bytes())
    whole = layout.BundleEntry(dtype=1, shape={"dim": [{"size": 4}, {"size": 3}]})
    for start in (0, 2):
        whole.slices.add(extent=[{"start": start, "length": 2}, {}])
        table[layout.slice_key("p", [(start, 2), (0, -1)])] = table[b"w"]
    table[b"p"] = whole.SerializeToString()
    (folder / INDEX).write_bytes(write_table(table))
    return table


def index_of_block(block, compression=b"\0"):
    """An index around any bytes, with right checksums, so that the parser gets to see them."""

    def sealed(body):
        return body + struct.pack("<I", mask(crc32c(body)))

    handle = varint(0) + varint(len(block))
    index = bytes([0, 1, len(handle)]) + b"z" + handle + struct.pack("<2I", 0, 1)
    footer = handle + varint(len(block) + 5) + varint(len(index))
    return sealed(block + compression) + sealed(index + b"\0") + footer.ljust(40, b"\0") + MAGIC


def first_block(folder):
    data = (folder / INDEX).read_bytes()
    return data[: data.rindex(struct.pack("<2I", 0, 1) + b"\0", 0, -70) - 5]
