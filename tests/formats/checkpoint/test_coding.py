import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passes.formats.checkpoint.coding import DamageError, crc32c, uncompress_snappy
from passes.formats.checkpoint.table import read_table, write_table


def test_crc32c_of_the_standard_vectors():
    assert crc32c(b"") == 0
    assert crc32c(b"123456789") == 0xE3069283
    assert crc32c(bytes(range(32))) == 0x46DD794E


def test_crc32c_continues_over_a_view_without_copying_it():
    data = memoryview(bytes(2**22))
    tracemalloc.start()
    crc = crc32c(data[5:], crc32c(data[:5]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert crc == crc32c(data) and peak < 2**16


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
