import numpy as np
import pytest
import tensorflow as tf

import passes.trt
from tests.graphs import Traced


def _sliding(x):
    def step(i, window):
        return i + 1, tf.concat([window, tf.reduce_sum(window, 1, keepdims=True)], 1)[:, 1:]

    return tf.while_loop(lambda i, _: i < 3, step, [0, x])[1] * 2


@pytest.mark.parametrize(("largest", "is_converted"), [((1, 4), True), ((1, 9), False)])
def test_a_variable_slides_only_along_a_known_size(largest, is_converted):
    model = Traced(_sliding, {"x": [1, None]}, x=np.ones((1, 4), np.float32)).load()
    report = passes.trt.convert(model, shapes={"x": [((1, 4), (1, 4), largest)]})
    assert any("along an axis of unknown size" in each.reason for each in report.unconverted) != is_converted
