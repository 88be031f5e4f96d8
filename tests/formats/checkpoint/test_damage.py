import struct

import numpy as np
import pytest

from passes.formats.checkpoint import Checkpoint, CheckpointWriter, layout
from passes.formats.checkpoint.table import write_table
from passes.formats.files.wire import varint
from passes.ir.errors import GraphpassError
from tests.formats.checkpoint.sample import INDEX, SHARD, TENSORS, first_block, index_of_block, write


def test_snappy_index_is_read(tmp_path):
    write(tmp_path)
    block = first_block(tmp_path)
    literal = varint(len(block)) + b"\xf4" + struct.pack("<H", len(block) - 1) + block
    (tmp_path / INDEX).write_bytes(index_of_block(literal, b"\1"))
    np.testing.assert_array_equal(Checkpoint(tmp_path / "c")["p"], np.tile(TENSORS["w"], (2, 1)))


@pytest.mark.parametrize("file", [INDEX, SHARD])
@pytest.mark.parametrize(("kept", "cause"), [(None, "missing"), (0, "truncated"), (-1, "truncated")])
def test_missing_or_truncated_file_is_named(tmp_path, file, kept, cause):
    write(tmp_path)
    data = (tmp_path / file).read_bytes()
    (tmp_path / file).unlink()
    if kept is not None:
        (tmp_path / file).write_bytes(data[:kept])
    with pytest.raises(GraphpassError, match=f"{file}: .*{cause}"):
        Checkpoint(tmp_path / "c")


def test_flipped_bit_fails_only_its_tensor(tmp_path):
    write(tmp_path)
    (tmp_path / SHARD).write_bytes(b"\1" + (tmp_path / SHARD).read_bytes()[1:])
    checkpoint = Checkpoint(tmp_path / "c")
    assert "w" in checkpoint
    assert checkpoint["s"].tolist() == [b"ab", b""]
    with pytest.raises(GraphpassError, match=f"{SHARD}: tensor 'w' .*checksum"):
        checkpoint["w"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [({"version": {"producer": 9, "min_consumer": 2}}, "version 9"), ({"endianness": "BIG"}, "big-endian")],
)
def test_unknown_headers_are_refused(tmp_path, header, cause):
    (tmp_path / INDEX).write_bytes(write_table({b"": layout.BundleHeader(**header).SerializeToString()}))
    with pytest.raises(GraphpassError, match=cause):
        Checkpoint(tmp_path / "c")


def test_failed_write_leaves_nothing(tmp_path):
    with pytest.raises(ValueError, match="unique"), CheckpointWriter(tmp_path / "c") as writer:
        writer.add("w", TENSORS["w"])
        writer.add("w", TENSORS["w"])
    assert not list(tmp_path.iterdir())
