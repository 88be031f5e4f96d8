"""Checking what inference claims against the arrays that TensorFlow computes."""

import math

import numpy as np

from passes.ir import Symbolic


def assert_facts_hold(arrays):
    """`arrays` maps values to their contents in one run. Equal symbols must be equal sizes throughout."""
    claims = []
    for value, array in arrays.items():
        array = np.asarray(array)
        if value.shape is not None:
            assert len(value.shape) == array.ndim, (value, value.shape, array.shape)
            claims += [(value, *pair) for pair in zip(value.shape, array.shape)]
        if value.elements is not None:
            pairs = zip(value.elements, array.reshape(-1).tolist(), strict=True)
            claims += [(value, *pair) for pair in pairs if pair[0] is not None]

    unknowns = {
        claimed.unknowns[0]: actual
        for _, claimed, actual in claims
        if isinstance(claimed, Symbolic) and claimed.factor == len(claimed.unknowns) == 1
    }
    for value, claimed, actual in claims:
        if isinstance(claimed, Symbolic):
            claimed = claimed.factor * math.prod(unknowns[unknown] for unknown in claimed.unknowns)
        assert claimed == actual, (value, value.shape, value.elements, arrays[value])
