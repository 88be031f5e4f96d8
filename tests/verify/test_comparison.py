import numpy as np
import pytest
import tensorflow as tf

from passes.testing import assert_equivalent
from passes.verify.comparison import compare
from passes.verify.inputs import seeded_trials
from passes.verify.native import native
from tests.graphs import Traced

X = np.zeros((2, 3), np.float32)


def compared(first, second, shape=(None, 3), x=X):
    original, other = (Traced(function, shapes={"x": shape}, x=x).load() for function in (first, second))
    return compare(native(original), native(other), [seeded_trials(original, "serving_default")])


def test_a_fault_that_only_one_batch_size_shows_is_found():
    comparison = compared(lambda x: tf.reduce_sum(x, 0), lambda x: x[0])
    assert comparison.mismatch.trials[-1].feeds["x"].shape == (3, 3)


def test_a_new_error_is_a_mismatch():
    comparison = compared(lambda x: x, lambda x: tf.reshape(x, [1, 3]))
    assert "fails where the original does not: Input to reshape" in comparison.mismatch.description


def test_positive_inputs_get_past_a_logarithm():
    def function(x):
        return tf.reduce_sum(tf.math.log(x))

    assert compared(function, function, (None, 50), np.zeros((1, 50), np.float32)).is_verified


def test_other_sizes_are_tried_when_the_usual_ones_fail():
    def function(x):
        return tf.reshape(x, [1, 1]) * 2

    assert compared(function, function, (None, None)).is_verified


def test_strings_are_made_up_and_compared():
    words = np.array([b"a"], object)
    assert compared(
        lambda x: tf.strings.to_number(x), lambda x: tf.strings.to_number(x), (None,), words
    ).is_verified
    assert compared(lambda x: x + "a", lambda x: x + "b", (None,), words).mismatch


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x * np.nan, "all NaN"),
        (lambda x: x[:0], "empty"),
        (lambda x: x + tf.random.normal([3]), "random (RandomStandardNormal)"),
        (lambda x: tf.reshape(x, [3000]), "the original fails"),
    ],
)
def test_a_comparison_that_proves_nothing_says_so(function, reason):
    comparison = compared(function, function)
    assert comparison.mismatch is None and not comparison.is_verified
    assert reason in " ".join(comparison.notes)


def test_the_assertion_fails_on_a_model_that_proves_nothing():
    with pytest.raises(AssertionError, match="proves nothing"):
        assert_equivalent(Traced(lambda x: x * np.nan, x=X).load(), "default")


def test_outputs_beside_a_random_one_still_count():
    assert compared(lambda x: [tf.random.normal([]), x], lambda x: [tf.random.normal([]), x]).is_verified
    assert compared(lambda x: [tf.random.normal([]), x], lambda x: [tf.random.normal([]), -x]).mismatch
