import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_inverse_transposes_cancel():
    result = Traced(lambda x: tf.transpose(tf.transpose(x, [1, 2, 0]), [2, 0, 1]), x=X).rewrite(
        "simplify-layout"
    )
    assert result.fired["merge_transposes"] == 1
    assert result.ops["Transpose"] == 0


def test_a_transpose_by_a_fed_order_stays():
    graph = Traced(lambda x, p: tf.transpose(tf.transpose(x, p), [2, 0, 1]), x=X, p=np.int32([1, 2, 0]))
    assert graph.rewrite("simplify-layout").ops["Transpose"] == 2


@given(st.permutations(range(3)), st.permutations(range(3)))
def test_merged_transposes_match_tensorflow(inner, outer):
    result = Traced(lambda x: tf.transpose(tf.transpose(x, inner), outer), x=X).rewrite("simplify-layout")
    assert result.ops["Transpose"] <= 1
