"""Ops that pick or place elements by index."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import ANY_TYPE, FLOAT32, INTEGERS, cases, least, raw


@cases("GatherV2", count=14)
@cases("Gather", count=3)
def gather(d, op):
    shape = d.shape(1, 4)
    axis = d.randrange(len(shape)) if op == "GatherV2" else 0
    batch = d.randint(0, axis)
    x = d.tensor(shape, d.dtype(ANY_TYPE))
    indices = d.tensor(shape[:batch] + d.shape(0, 2), d.index_type(), low=0, high=least(shape[axis]) - 1)
    return raw(op, x, indices) if op == "Gather" else raw(op, x, indices, axis - len(shape) * d.flip(), batch)


@cases("GatherV2", count=2)
def embedding(d, op):
    indices = d.tensor([d.size(), 3], "int32", low=0, high=6)
    return raw(op, d.tensor([7, 4], constant=True), indices, 0)


@cases("GatherNd", count=8)
def gather_nd(d, op):
    shape = [size + 1 for size in d.shape(1, 3)]
    x, depth = d.tensor(shape, d.dtype(ANY_TYPE)), d.randint(1, len(shape))
    return raw(op, x, d.tensor([*d.shape(0, 2), depth], d.index_type(), low=0, high=1))


@cases("ReverseSequence", count=6)
def reverse_sequence(d, op):
    shape = [size + 1 for size in d.shape(2, 3)]
    batch, sequence = d.sample(range(len(shape)), 2)
    x = d.tensor(shape, d.dtype(FLOAT32 + INTEGERS))
    lengths = d.tensor([shape[batch]], d.index_type(), low=0, high=least(shape[sequence]))
    return raw(op, x, lengths, sequence, batch)


@cases("DataFormatVecPermute", "DataFormatDimMap", count=3)
def by_format(d, op):
    formats = d.sample(["NHWC", "NCHW", "WHCN"], 2)
    shape = d.cycle([4], [4, 2], [2]) if op == "DataFormatVecPermute" else d.shape()
    return raw(op, d.tensor(shape, d.index_type(), low=-4, high=3), *formats)


@cases("ScatterNd", "TensorScatterAdd", "TensorScatterSub", "TensorScatterUpdate", count=6)
def scatter(d, op):
    shape, dtype = [d.randint(2, 3) for _ in range(d.randint(1, 3))], d.dtype(FLOAT32 + INTEGERS)
    depth = d.randint(1, len(shape))
    rows = [2] if d.number % 4 == 2 else [d.size(3, 5), *[2] * d.flip()]
    updates = d.tensor(rows + shape[depth:], dtype)
    if d.number % 4 == 2:
        indices = d.integers([[1] * depth, [0] * depth], "int32")
    else:
        indices = d.tensor([*rows, depth], d.index_type(), low=0, high=1)
    if op == "ScatterNd":
        return raw(op, indices, updates, tf.constant(np.array(shape), indices.dtype))
    return raw(op, d.tensor(shape, dtype), indices, updates)


@cases("UnsortedSegmentSum")
@cases("UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin", count=3)
def segment_sum(d, op):
    rows = d.shape(1, 2)
    x = d.tensor(rows + [3] * d.flip(), d.dtype(FLOAT32 + INTEGERS))
    return raw(op, x, d.tensor(rows, d.index_type(), low=-1, high=3), 4)


@cases("Bincount", "DenseBincount")
def count_values(d, op):
    shape, dtype = d.shape(1, 2), d.dtype(FLOAT32 + INTEGERS)
    x, is_binary = d.tensor(shape, "int32", low=0, high=5), op == "DenseBincount" and d.number == 2
    weights = d.tensor(shape, dtype) if d.number in (1, 3) else tf.zeros([0], dtype)
    return raw(op, x, 5, weights, *[is_binary] * (op == "DenseBincount"))


@cases("LowerBound", "UpperBound", count=3)
def search_sorted(d, op):
    values = d.tensor([2, d.size()], dtype := d.dtype(FLOAT32 + INTEGERS), among=[-3, -1, 0, 2, 3])
    return raw(op, np.array([[-1, 0, 0, 2], [-3, -3, 1, 2]], dtype), values, d.index_type())


@cases("Cumprod", count=6)
def running_product(d, op):
    shape = d.shape(0, 2)
    shape.insert(axis := d.randint(0, len(shape)), d.randint(1, 6))
    return raw(op, d.tensor(shape, d.dtype(FLOAT32 + INTEGERS), low=-2, high=2), axis, d.flip(), d.flip())


@cases("Bucketize", count=2)
def bucketed_integers(d, op):
    return raw(op, d.tensor(d.shape(), d.cycle(*INTEGERS)), [-2.5, 0.0, 1.0])


@cases("DenseBincount", count=2)
def multi_hot(d, op):
    """The number of bins is computed, but clipped to one value."""
    d.pipeline = "default"
    x = d.tensor([d.size(), 3], "int32", low=0, high=5)
    return tf.math.bincount(x, minlength=5, maxlength=5, dtype="float32", axis=-1, binary_output=True)
