import numpy as np
import pytest
import tensorflow as tf

from passes.ops import CannotEvaluate
from passes.ops.einsum import parse_equation
from passes.ops.windows import Window


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_same_padding_is_tensorflow_s(size, stride):
    for length in range(1, 8):
        x = np.arange(1, length + 1, dtype=np.float32).reshape(1, -1, 1)
        padded = np.pad(x, [(0, 0), Window(1, size, stride, 1, None).padding(length), (0, 0)])
        want = tf.nn.max_pool1d(x, size, stride, "SAME")
        np.testing.assert_array_equal(tf.nn.max_pool1d(padded, size, stride, "VALID"), want)


def test_same_padding_of_an_unknown_length_is_known_only_for_unit_strides():
    assert Window(1, 2, 1, 3, None).padding(None) == (1, 2)
    assert Window(1, 3, 2, 1, None).padding(None) is None


def test_an_ellipsis_is_spelled_out_from_the_right():
    equation = parse_equation("...ij,...jk->...ik", (4, 3))
    assert (str(equation), equation.broadcast) == ("abij,bjk->abik", "ab")


@pytest.mark.parametrize("text", ["ab,bc", "ab->a", "abc,bc->a", "ab,bc->d", "...b,bc->c", "a1,bc->a"])
def test_an_equation_that_does_not_fit_two_matrices(text):
    with pytest.raises(CannotEvaluate):
        parse_equation(text, (2, 2))
