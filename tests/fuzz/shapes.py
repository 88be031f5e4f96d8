"""The text of `--shape`."""

from hypothesis import strategies as st

from passes.ir.shape_text import parse_shapes
from tests.fuzz.target import Target, may_refuse, spliced

_SAMPLES = ["image=1x224x224x3", "in:0=1,3:4, 3:8,3", "a=[?, -1, None,]", "scalar"]
_PIECES = st.one_of(
    st.text("0123456789x,:=?-[]() \N{SUPERSCRIPT TWO}\N{ARABIC-INDIC DIGIT ONE}", max_size=12),
    st.text(max_size=3),
    st.sampled_from(["9" * 5000, "1x" * 5000, "2147483648"]),
)


def inputs(folder):
    return st.one_of(_PIECES, *(spliced(sample, _PIECES) for sample in _SAMPLES))


def check(text, folder):
    with may_refuse(naming=repr(text)):
        ((shapes,),) = parse_shapes([text]).values()
        assert len(shapes) in (1, 3) and len(set(map(len, shapes))) == 1
        assert all(size is None or 0 <= size < 2**31 for dims in shapes for size in dims)


TARGET = Target(inputs, check)
