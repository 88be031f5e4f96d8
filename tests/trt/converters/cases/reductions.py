"""Ops that combine, rank or normalize the elements along axes."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import FLOAT32, FLOATS, INTEGERS, NUMBERS, cases, least, raw

_TYPES = {"Any": ("bool",), "All": ("bool",), "EuclideanNorm": FLOAT32, "Max": NUMBERS, "Min": NUMBERS}


@cases("Sum", "Prod", "Mean", "Max", "Min", count=9)
@cases("Any", "All", "EuclideanNorm")
def reduce(d, op):
    shape = d.shape(1, 3)
    values = {"among": [-1, 1, 1, 1, 2]} if op == "Prod" else {}
    x = d.tensor(shape, d.dtype(_TYPES.get(op, FLOAT32 + INTEGERS)), **values)
    return raw(op, x, d.integers(d.axes(len(shape), low=d.number != 2)), d.flip())


@cases("Sum", "Prod", "Mean", "Max", "Min", "Softmax", count=2)
def long_rows(d, op):
    x = d.tensor([d.size(), 12], among=[-1, 1, 1, 0.5, 2])
    return raw(op, x) if op == "Softmax" else raw(op, x, 1)


@cases("Softmax", count=1)
def few_classes_then_pooled(d, op):
    return tf.reduce_mean(raw(op, d.tensor([2, 8, 3])), 1)


@cases("L2Loss", count=3)
def l2_loss(d, op):
    return raw(op, d.tensor(d.shape()))


@cases("Cumsum", count=8)
def running_sum(d, op):
    shape = d.shape(1, 3)
    x = d.tensor(shape, d.dtype(FLOAT32 + INTEGERS))
    return raw(op, x, d.integers(d.axis(len(shape))), exclusive=d.flip(), reverse=d.flip())


@cases("ArgMax", "ArgMin", count=8)
def position_of_extreme(d, op):
    shape = d.shape(1, 3)
    return raw(op, d.tensor(shape, d.dtype(NUMBERS)), d.integers(d.axis(len(shape))), d.index_type())


@cases("ArgMax", "ArgMin", "TopKV2", count=4)
def ties(d, op):
    """Long rows take other kernels than short ones."""
    x = d.tensor([d.size(2, 2), d.cycle(7, 40, 300, 2000)], among=[0, 1, 2])
    return raw(op, x, 5 if op == "TopKV2" else 1)


@cases("TopKV2", count=6)
def top_k(d, op):
    shape = [*d.shape(0, 2), d.size(3, 8)]
    return raw(op, d.tensor(shape, d.dtype(NUMBERS)), d.randint(1, least(shape[-1])))


@cases("InTopK", "InTopKV2", count=3)
def is_in_top_k(d, op):
    rows, dtype = d.size(4, 6), d.index_type()
    scores = d.tensor([rows, 4], among=[0, 1, 2, 3] * 4 + [np.inf])
    targets = d.tensor([rows], dtype, low=-1, high=4)
    return raw(op, scores, targets, 2 if op == "InTopK" else d.integers(2, dtype))


@cases("Bucketize", count=3)
def bucketize(d, op):
    return raw(op, d.tensor(d.shape(1)), [-2, 0, 0.125, 3])


@cases("Softmax", "LogSoftmax", count=6)
def softmax(d, op):
    limit = 100 if d.number == 1 else 4
    return raw(op, d.tensor(d.shape(1), d.dtype(FLOATS[:-1]), low=-limit, high=limit))


@cases("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", count=3)
def cross_entropy(d, op):
    rows = d.size()
    logits = d.tensor([rows, 5])
    is_sparse = op.startswith("Sparse")
    labels = d.tensor([rows], "int64", low=0, high=4) if is_sparse else d.tensor([rows, 5], low=0, high=1)
    return raw(op, logits, labels)


@cases("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def batch_norm(d, op):
    dtype = "float32" if op == "FusedBatchNorm" else d.dtype(FLOATS)
    data_format = d.choice(["NHWC", "NCHW", "NDHWC", "NCDHW"] if op.endswith("3") else ["NHWC", "NCHW"])
    x = d.tensor([3 if letter == "C" else d.size(2, 2) for letter in data_format], dtype)
    scale, offset, is_training = d.tensor([3]), d.tensor([3]), d.number == 2
    statistics = [tf.constant([])] * 2 if is_training else [d.tensor([3]), d.tensor([3], low=0.1)]
    return raw(
        op, x, scale, offset, *statistics, epsilon=0.01, data_format=data_format, is_training=is_training
    )[0]


@cases("BatchNormWithGlobalNormalization", count=2, producer=8)
def early_batch_norm(d, op):
    x = d.tensor([d.size(), 2, 2, 3])
    return raw(op, x, d.tensor([3]), d.tensor([3], low=0.1), d.tensor([3]), d.tensor([3]), 0.01, d.is_dynamic)


@cases("LRN", count=6)
def local_response(d, op):
    x = d.tensor([d.size(1, 1), d.size(1, 2), 2, d.choice([3, 12])])
    return raw(
        op, x, d.cycle(2, 1, 9, 7, 0, 4), d.choice([1.0, 2.0]), d.choice([0.1, 1.0]), d.choice([0.5, 0.75])
    )
