import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passes.formats.checkpoint.coding import DamageError, uncompress_snappy
from passes.formats.checkpoint.crc32c import crc32c
from passes.formats.checkpoint.table import read_table, write_table


def test_crc32c_of_the_standard_vectors():
    assert crc32c(b"") == 0
    assert crc32c(b"123456789") == 0xE3069283
    assert crc32c(bytes(range(32))) == 0x46DD794E


@pytest.mark.parametrize("size", [1, 3, 4, 5, 209 * 16, 209 * 16 + 1, 20_001])
def test_crc32c_equals_long_division(size):
    data = np.random.default_rng(size).bytes(size)
    state = 7 ^ 0xFFFFFFFF
    for byte in data:
        state ^= byte
        for _ in range(8):
            state = state >> 1 ^ 0x82F63B78 * (state & 1)
    assert crc32c(data, 7) == state ^ 0xFFFFFFFF


def test_snappy_with_each_kind_of_element():
    text = bytes(range(70))
    elements = (
        b"\x04ab",
        b"\x09\x02",  # 6 bytes from 2 back
        b"\xf0\x45" + text,
        b"\x0a\x46\x00",  # 3 bytes from 70 back
        b"\x07\x51\x00\x00\x00",  # 2 bytes from 81 back
    )
    assert uncompress_snappy(b"\x53" + b"".join(elements)) == b"abababab" + text + text[:3] + b"ab"


@pytest.mark.parametrize("data", [b"", b"\x04\x01\x01", b"\xff\xff\xff\xff\x0f\x00a", b"\x05\x10a"])
def test_bad_snappy_is_damage(data):
    with pytest.raises(DamageError):
        uncompress_snappy(data)


@given(st.dictionaries(st.binary(max_size=5), st.binary(max_size=200), max_size=40))
def test_table_round_trip(entries):
    assert list(read_table(write_table(entries)).items()) == sorted(entries.items())
