"""The property test of custom_pass.py: pytest examples/test_custom_pass.py"""

import tensorflow as tf
from custom_pass import fuse_subtraction

from passes.testing import assert_equivalent, graphs


def test_fuse_subtraction_keeps_results():
    blocks = lambda a, b: a + b * -1, lambda a, b: a + b * tf.constant(-1, b.dtype, [1, 1, 1])
    assert_equivalent(graphs(*blocks), fuse_subtraction)
