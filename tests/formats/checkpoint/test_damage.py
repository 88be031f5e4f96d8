"""Set FUZZ_EXAMPLES to search for longer."""

import os
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passes.formats.checkpoint import Checkpoint, CheckpointWriter, layout
from passes.formats.checkpoint.coding import varint
from passes.formats.checkpoint.crc32c import crc32c, mask
from passes.formats.checkpoint.table import MAGIC, read_table, write_table
from passes.ir.errors import GraphpassError

INDEX, SHARD = "c.index", "c.data-00000-of-00001"
TENSORS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "s": np.array([b"ab", b""], object)}
fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 3 * settings().max_examples)))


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


def read_or_refuse(folder):
    try:
        checkpoint = Checkpoint(folder / "c")
        with CheckpointWriter(folder / "copy") as writer:
            for name in checkpoint:
                writer.copy(checkpoint, name)
        return dict(checkpoint)
    except GraphpassError as error:
        assert str(folder / "c.") in str(error)
        return {}


@st.composite
def mutated(draw, data):
    start = draw(st.integers(0, len(data)))
    end = draw(st.sampled_from([start, start + 1, start + 4, len(data)]))
    return data[:start] + draw(st.binary(max_size=4) | st.just(b"\xff" * 8 + b"\x7f")) + data[end:]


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


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@fuzz
@given(st.sampled_from([INDEX, SHARD]), st.data())
def test_damaged_files_never_give_other_values(folder, file, data):
    write(folder)
    (folder / file).write_bytes(data.draw(mutated((folder / file).read_bytes())))
    tensors = read_or_refuse(folder)
    for name in tensors.keys() & TENSORS.keys():
        np.testing.assert_array_equal(tensors[name], TENSORS[name])


@fuzz
@given(st.sampled_from([b"\0", b"\0", b"\1", b"\2"]), st.data())
def test_malformed_blocks_are_read_or_refused(folder, compression, data):
    write(folder)
    (folder / INDEX).write_bytes(index_of_block(data.draw(mutated(first_block(folder))), compression))
    read_or_refuse(folder)


@fuzz
@given(st.data())
def test_malformed_entries_are_read_or_refused(folder, data):
    table = write(folder)
    key = data.draw(st.sampled_from(list(table)[1:]))
    entry = layout.BundleEntry.FromString(table[key])
    number = st.sampled_from([-1, 0, 1, 2, 3, 2**31 - 1, 2**62])
    fields = {"dtype": st.integers(0, 40), "offset": number, "size": number, "shard_id": st.integers(-1, 1)}
    for field, value in data.draw(st.fixed_dictionaries({}, optional=fields)).items():
        setattr(entry, field, value)
    if data.draw(st.booleans()):
        entry.shape.ClearField("dim")
        for size in data.draw(st.lists(number, max_size=3) | st.just([1] * 300)):
            entry.shape.dim.add(size=size)
    (folder / INDEX).write_bytes(write_table(table | {key: entry.SerializeToString()}))
    read_or_refuse(folder)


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
