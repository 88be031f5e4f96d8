"""Checkpoints damaged at three depths: the files, a block under a right checksum, and an entry."""

import numpy as np
from hypothesis import strategies as st

from passes.formats.checkpoint import Checkpoint, CheckpointWriter, layout
from passes.formats.checkpoint.table import write_table
from tests.formats.checkpoint.sample import INDEX, SHARD, TENSORS, first_block, index_of_block, write
from tests.fuzz.messages import mutate
from tests.fuzz.target import BYTES, Target, may_refuse, spliced


def inputs(folder):
    table = write(folder)
    index, shard = ((folder / name).read_bytes() for name in (INDEX, SHARD))

    def with_other_entry(key, random):
        entry = (layout.BundleEntry if key else layout.BundleHeader).FromString(table[key])
        mutate(entry, random)
        return write_table(table | {key: entry.SerializeToString()})

    compressions = st.sampled_from([b"\0", b"\0", b"\1", b"\2"])
    blocks = st.builds(index_of_block, spliced(first_block(folder), BYTES), compressions)
    entries = st.builds(with_other_entry, st.sampled_from(list(table)), st.randoms(use_true_random=True))
    # The last item says whether the checksums are still those of the original.
    return st.one_of(
        st.tuples(spliced(index, BYTES), st.just(shard), st.just(True)),
        st.tuples(st.just(index), spliced(shard, BYTES), st.just(True)),
        st.tuples(blocks | entries, st.just(shard), st.just(False)),
    )


def check(given, folder):
    index, shard, is_guarded = given
    (folder / INDEX).write_bytes(index)
    (folder / SHARD).write_bytes(shard)
    with may_refuse(naming=str(folder / "c.")):
        checkpoint = Checkpoint(folder / "c")
        with CheckpointWriter(folder / "copy") as writer:
            for name in checkpoint:
                writer.copy(checkpoint, name)
        tensors = dict(checkpoint)
        for name in tensors.keys() & TENSORS.keys() if is_guarded else ():
            np.testing.assert_array_equal(tensors[name], TENSORS[name])


TARGET = Target(inputs, check)
