import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from passes.formats.checkpoint import Checkpoint, CheckpointWriter
from passes.ir.errors import GraphpassError

NUMERIC = [np.dtype(code).name for code in "?bhiqBHIQefdFD"]
TENSORS = {
    **{name: np.arange(15).reshape(3, 5).astype(name) for name in NUMERIC},
    "bfloat16": np.array([1.5, -2], ml_dtypes.bfloat16),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((2, 0), np.float32),
    "large": np.random.default_rng(0).random(2_300_001, np.float32),
    "strings": np.array([[b"", b"a\0"], [b"\xff" * 300, b"b"]], object),
    "string": np.array(b"one", object),
    "no strings": np.empty(0, object),
    "näme": np.array([1], np.int32),
}


def save(prefix, tensors, slices=None):
    slices = slices or [""] * len(tensors)
    values = [tf.constant(v, tf.string) if v.dtype == object else v for _, v in tensors]
    names = [name for name, _ in tensors]
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=values)
    return prefix


def restore(prefix, name, dtype, piece=""):
    return tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=[name], shape_and_slices=[piece], dtypes=[dtype]
    )[0]


def copied(source, prefix):
    with CheckpointWriter(prefix) as writer:
        for name in source.in_file_order():
            writer.copy(source, name)
    return prefix


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_reads_every_type(tmp_path):
    checkpoint = Checkpoint(save(tmp_path / "c", TENSORS.items()))
    assert list(checkpoint) == sorted(TENSORS)
    for name, expected in TENSORS.items():
        assert checkpoint.shape(name) == expected.shape
        assert checkpoint.dtype(name) == tf.as_dtype(expected.dtype).as_datatype_enum
        assert_same(checkpoint[name], expected)
        assert checkpoint[name].flags.aligned


def test_numbers_are_read_only_views(tmp_path):
    checkpoint = Checkpoint(save(tmp_path / "c", [("w", TENSORS["float32"])]))
    assert np.shares_memory(checkpoint["w"], checkpoint["w"])
    assert not checkpoint["w"].flags.writeable


def test_writes_the_bytes_that_tensorflow_writes(tmp_path):
    save(tmp_path / "theirs", TENSORS.items())
    with CheckpointWriter(tmp_path / "ours") as writer:
        for name, value in TENSORS.items():
            writer.add(name, value)
    for suffix in (".index", ".data-00000-of-00001"):
        assert (tmp_path / f"ours{suffix}").read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()


def test_writes_views_other_byte_orders_text_and_quantized_types(tmp_path):
    matrix = TENSORS["int32"]
    with CheckpointWriter(tmp_path / "c") as writer:
        writer.add("transposed", matrix.T)
        writer.add("swapped", matrix.astype(">i4"))
        writer.add("text", np.array(["é", "bc"]))
        writer.add("quantized", matrix, tf.qint32.as_datatype_enum)
    assert_same(restore(tmp_path / "c", "transposed", tf.int32).numpy(), matrix.T)
    assert_same(restore(tmp_path / "c", "swapped", tf.int32).numpy(), matrix)
    assert restore(tmp_path / "c", "text", tf.string).numpy().tolist() == ["é".encode(), b"bc"]
    assert restore(tmp_path / "c", "quantized", tf.qint32).shape == matrix.shape
    assert_same(Checkpoint(tmp_path / "c")["quantized"], matrix)


def test_index_of_several_blocks(tmp_path):
    tensors = {f"{index}/{'x' * 2000}": np.array(index) for index in range(300)}
    checkpoint = Checkpoint(save(tmp_path / "theirs", tensors.items()))
    assert dict(checkpoint) == tensors
    reader = tf.train.load_checkpoint(str(copied(checkpoint, tmp_path / "ours")))
    assert {name: reader.get_tensor(name) for name in tensors} == tensors


@pytest.mark.parametrize("convert", [np.float32, lambda x: x.astype("S").astype(object)])
def test_slices_across_shards(tmp_path, convert):
    whole = convert(np.arange(18000).reshape(9000, 2))
    pieces = {"0,63:-": whole[:63], "63,8200:-": whole[63:8263]}
    pieces |= {"8263,737:0,1": whole[8263:, :1], "8263,737:1,1": whole[8263:, 1:]}
    parts = [
        str(save(tmp_path / f"part{index}", [("w", value)], [f"9000 2 {extents}"]))
        for index, (extents, value) in enumerate(pieces.items())
    ]
    tf.raw_ops.MergeV2Checkpoints(
        checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "c"), delete_old_dirs=False
    )
    checkpoint = Checkpoint(tmp_path / "c")
    assert list(checkpoint) == ["w"]
    assert_same(checkpoint["w"], whole)
    copy = copied(checkpoint, tmp_path / "copy")
    assert_same(Checkpoint(copy)["w"], whole)
    if whole.dtype != object:  # TensorFlow saves slices of strings, but cannot join them.
        assert_same(restore(copy, "w", tf.float32, "9000 2 60,10:-").numpy(), whole[60:70])


def test_incomplete_slices_can_be_copied_but_not_read(tmp_path):
    checkpoint = Checkpoint(save(tmp_path / "c", [("w", np.ones(2, np.float32))], ["4 0,2"]))
    with pytest.raises(GraphpassError, match=r"c\.index.*'w'.*do not add up"):
        checkpoint["w"]
    assert restore(copied(checkpoint, tmp_path / "copy"), "w", tf.float32, "4 0,2").numpy().tolist() == [1, 1]


def test_variants_pass_through(tmp_path):
    values = tf.range(300.0)
    handle = tf.raw_ops.TensorListFromTensor(tensor=values, element_shape=tf.constant([], tf.int32))
    tf.raw_ops.SaveV2(prefix=str(tmp_path / "c"), tensor_names=["v"], shape_and_slices=[""], tensors=[handle])
    checkpoint = Checkpoint(tmp_path / "c")
    assert checkpoint.dtype("v") == tf.variant.as_datatype_enum
    assert b"TensorList" in checkpoint["v"].item()
    copied(checkpoint, tmp_path / "copy")
    assert (tmp_path / "copy.index").read_bytes() == (tmp_path / "c.index").read_bytes()


@pytest.mark.parametrize("file", ["old", "old-00000-of-00001"])
def test_single_file_format_is_refused(tmp_path, file):
    tf.raw_ops.Save(filename=str(tmp_path / file), tensor_names=["w"], data=[tf.ones(2)])
    with pytest.raises(GraphpassError, match=f"{file}: .*single-file format"):
        Checkpoint(tmp_path / "old")


def test_real_checkpoints(cases):
    indexes = sorted(cases.glob("real/**/*.index"))
    assert indexes
    for index in indexes:
        prefix = str(index.with_suffix(""))
        checkpoint, reader = Checkpoint(prefix), tf.train.load_checkpoint(prefix)
        assert set(checkpoint) == set(reader.get_variable_to_shape_map())
        for name, value in checkpoint.items():
            assert_same(value, np.array(reader.get_tensor(name), value.dtype))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_dropped_weight_gives_its_pages_back_and_can_be_read_again(tmp_path):
    def mapped_kilobytes():
        return int(
            Path("/proc/self/smaps").read_text().split(f"{tmp_path}/c.data")[1].split("Rss:")[1].split()[0]
        )

    with CheckpointWriter(tmp_path / "c") as writer:
        writer.add("w", np.ones(2**20, np.float32))
    checkpoint = Checkpoint(tmp_path / "c")
    row = checkpoint["w"][:4]
    assert mapped_kilobytes() == 4096
    del row
    assert mapped_kilobytes() == 0
    assert checkpoint["w"].all()
