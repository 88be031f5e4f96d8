"""What the converters' generated cases leave out: refusals, and equality to the last bit."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, convert, normal, reasons

fake_quant, round_trip = tf.raw_ops.FakeQuantWithMinMaxVars, tf.raw_ops.QuantizeAndDequantizeV2


@given(st.floats(-8, 0, width=32), st.floats(0.125, 8, width=32), st.integers(2, 16), st.booleans())
def test_values_between_two_levels_land_where_tensorflow_puts_them(low, high, bits, is_narrow):
    low, options = round(low, 3), {"num_bits": bits, "narrow_range": is_narrow}
    halfway = (np.arange(-300, 300) + 0.5) * (high - low) / (2**bits - 1 - is_narrow)

    def quantized(x):
        return [
            tf.raw_ops.FakeQuantWithMinMaxArgs(inputs=x, min=low, max=high, **options),
            fake_quant(inputs=x, min=low, max=high, **options),
            round_trip(input=x, input_min=low, input_max=high, range_given=True, **options),
        ]

    WholeEngine(Traced(quantized, x=np.float32(halfway))).check(tolerance=0)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: fake_quant(inputs=x, min=-1.0, max=tf.reduce_max(x)), "its range is not constant"),
        (lambda x: round_trip(input=x, input_min=0.0, input_max=0.0), "its range depends on its input"),
    ],
)
def test_a_range_that_is_found_at_run_time_is_declined(function, reason):
    assert reason in reasons(convert(Traced(function, x=normal(3, 4)), dry_run=True)[1]).values()
