import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from passes.trt.precision.histogram import METHODS, Histogram
from tests.trt.engines import normal


def limit(arrays, method, percentile=99.99):
    histogram = Histogram()
    for array in arrays:
        histogram.add(np.asarray(array, np.float32))
    return histogram.limit(method, percentile)


@given(st.lists(st.integers(-20, 20), min_size=1, max_size=5), st.floats(50, 100))
def test_a_streamed_percentile_is_within_a_bin_in_any_order(exponents, percentile):
    arrays = [normal(500, seed=seed) * 2.0**exponent for seed, exponent in enumerate(exponents)]
    magnitudes = np.abs(np.concatenate(arrays))
    got = limit(arrays, "percentile", percentile)
    want = np.percentile(magnitudes, percentile, method="inverted_cdf")
    assert want <= got <= want + magnitudes.max() / 2048
    assert got == limit(arrays[::-1], "percentile", percentile)


def test_only_max_follows_an_outlier():
    arrays = [normal(100_000), [-60]]
    assert limit(arrays, "max") == 60
    assert 3 < limit(arrays, "percentile") < 5
    assert 3 < limit(arrays, "entropy") < 8


@pytest.mark.parametrize("values", [np.arange(17).repeat(99) / 16, np.linspace(-1, 1, 99_999), [1.0]])
def test_entropy_clips_nothing_that_has_no_tail(values):
    assert limit([values], "entropy") == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_zeros_and_what_is_not_finite_are_left_out(method):
    assert limit([np.zeros(9), []], method) == 0
    assert limit([np.zeros(10**5), [np.inf, np.nan, -np.inf, 3e-30]], method) == np.float32(3e-30)
