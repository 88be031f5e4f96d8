import numpy as np
import pytest

from passes.verify.tolerance import Tolerance, difference

F = np.float32


@pytest.mark.parametrize(
    ("want", "got", "complaint"),
    [
        (F([1, 2]), F([1, 2.01]), "differs in 1 of 2 elements: [1] is 2.01, not 2.0"),
        (F([1e-3, 2e-3]), F([1e-3, 2.01e-3]), "differs"),
        (F([1, np.nan]), F([1, 0]), "not nan"),
        (F([np.inf, 1]), F([-np.inf, 1]), "not inf"),
        (F([np.inf, 1]), F([np.inf, 2]), "not 1.0"),
        (F([1]), F([[1]]), "is float32[1,1], not float32[1]"),
        (F([1]), np.float64([1]), "is float64[1], not float32[1]"),
        (np.float64([1]), np.float64([1 + 1e-6]), "differs"),
        (np.int64([2**60]), np.int64([2**60 + 1]), "differs"),
        (np.array(b"a", object), np.array(b"b", object), "is b'b', not b'a'"),
    ],
)
def test_differences_are_described(want, got, complaint):
    assert complaint in difference(want, got)


def test_rounding_is_allowed_by_dtype_and_by_the_tensors_scale():
    assert difference(F([100, 0, np.nan, np.inf]), F([100, 1e-4, np.nan, np.inf])) is None
    assert difference(np.float16([1]), np.float16([1.001])) is None
    assert difference(F([1]), F([1.001]), Tolerance(1e-2)) is None
    assert difference(F([1]), F([1.000001]), Tolerance(0)) is not None
