"""Random operands for single ops, mostly valid, with the values that careless kernels get wrong."""

import ml_dtypes
import numpy as np

FLOATS = [np.float32, np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
INTEGERS = [np.int32, np.int32, np.int64, np.int8, np.uint8, np.int16]
NUMBERS = FLOATS + INTEGERS
ANY = [np.float32, np.int32, np.int32, np.int64, np.bool_, object]

# For each op, a function from a Draw to the keyword arguments of `tf.raw_ops`.
CASES = {}


def case(ops):
    def register(function):
        CASES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


class Draw:
    def __init__(self, op, seed):
        self.op = op
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, shape, dtype=np.int32):
        return np.asarray(self.rng.integers(low, max(low, high) + 1, shape), dtype)

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def one_of(self, *options):
        return options[self.int(0, len(options) - 1)]

    def shape(self, low=0, high=3):
        return [self.one_of(0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 6) for _ in range(self.int(low, high))]

    def sizes(self, rank, low=1, high=4):
        return self.ints(low, high, rank).tolist()

    def axis(self, rank):
        """Now and then out of range."""
        return self.int(-rank, max(rank - 1, 0)) if self.chance(0.93) else self.one_of(rank, -rank - 1)

    def broadcastable(self, shape):
        return [1 if self.chance(0.3) else size for size in shape[self.int(0, len(shape)) * self.chance() :]]

    def damaged(self, shape):
        """Now and then another shape."""
        return shape if self.chance(0.9) else self.shape()

    def floats(self, *shape):
        return np.asarray(self.rng.normal(size=shape), np.float32)

    def array(self, shape=None, dtypes=ANY):
        shape = self.shape() if shape is None else shape
        dtype = np.dtype(self.one_of(*dtypes) if isinstance(dtypes, list) else dtypes)
        if dtype.kind == "O":
            return np.asarray(np.array([b"", b"a", b"bc"], object)[self.ints(0, 2, shape)], object)
        if dtype.kind == "b":
            return self.ints(0, 1, shape, bool)
        if dtype.kind in "iu":
            limits = np.iinfo(dtype)
            values, special = self.ints(max(-9, limits.min), 9, shape, dtype), [limits.min + 1, limits.max, 0]
        else:
            values = np.asarray(self.rng.normal(size=shape) * self.one_of(0.01, 0.5, 3, 3, 30), dtype)
            tiny = float(ml_dtypes.finfo(dtype).tiny)
            special = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -2.5, 1.0, 6e4, tiny, tiny / 4]
        if self.chance(0.3):
            for _ in range(self.int(1, 3) * bool(values.size)):
                values.flat[self.int(0, values.size - 1)] = self.one_of(*special)
        if self.chance(0.1) and values.size:
            return np.broadcast_to(values.flat[0], shape)
        return values
