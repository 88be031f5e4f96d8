import pytest

from passes import GraphpassError
from passes.ir.shape_text import common_dims, parse_shapes


@pytest.mark.parametrize("text", ["1x224x3", "1,224,3", "1, 224, 3", "1X224X3", "[1,224,3]", "(1, 224, 3,)"])
def test_shapes_as_people_write_them(text):
    assert parse_shapes([f"in:0={text}"]) == {"in:0": [((1, 224, 3),)]}


def test_ranges_scalars_and_unknown_sizes():
    shapes = parse_shapes(["a=1x3:4x3:8x3", "a=2x3", "b=scalar", "?x-1x5"])
    assert shapes == {"a": [((1, 3), (4, 3), (8, 3)), ((2, 3),)], "b": [((),)], "": [((None, None, 5),)]}
    assert common_dims("a", shapes["a"]) == (None, 3)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1xx3", "a size is missing"),
        ("", "a size is missing"),
        ("1.5", "'1.5' is not a size"),
        ("-2", "'-2' is not a size"),
        ("9" * 5000, "is not a size"),
        ("1:2", "it has 2 shapes"),
        ("1:2x2:3", "differ in rank"),
        ("4:2:8", "4:2:8 are not in rising order"),
        ("1:?:8", "unknown sizes"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed_shapes_are_explained(text, complaint):
    with pytest.raises(GraphpassError, match=complaint):
        parse_shapes([f"x={text}"])
