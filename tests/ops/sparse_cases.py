"""Operands for segments, buckets, and sparse and ragged tensors."""

import numpy as np

from tests.ops.draw import ANY, case

NUMERIC = [np.float32, np.float32, np.int32, np.int64]


@case("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMin UnsortedSegmentMax")
def unsorted_segments(d):
    x = d.array(d.shape(1), NUMERIC)
    return [x, d.ints(-1, 2, d.damaged(x.shape[: d.int(1, 2)])), np.int32(d.int(2, 4))]


@case("SegmentSum SegmentProd SegmentMin SegmentMax SegmentMean")
def sorted_segments(d):
    x = d.array(d.shape(1), NUMERIC)
    ids = d.ints(-d.chance(0.1), 3, x.shape[:1])
    return [x, np.sort(ids) if d.chance(0.9) else ids]


@case(
    " ".join(
        f"SparseSegment{name}{end}" for name in ("Sum", "Mean", "SqrtN") for end in ("", "WithNumSegments")
    )
)
def chosen_rows(d):
    count = d.int(0, 5)
    operands = [
        d.floats(3, *d.sizes(d.int(0, 2))),
        d.ints(0, d.int(2, 3), count),
        np.sort(d.ints(0, 3, count)),
    ]
    return operands + [np.int32(d.int(3, 5))] * d.op.endswith("Segments")


@case("Bincount DenseBincount")
def bincount(d):
    x = d.ints(-d.chance(0.1), 4, d.sizes(d.int(1, 2)))
    attrs = {"binary_output": d.chance(0.3)} if d.op == "DenseBincount" else {}
    return [x, np.int32(d.int(1, 6)), d.array(x.shape if d.chance() else [0], NUMERIC), attrs]


@case("LowerBound UpperBound")
def search_sorted(d):
    rows = np.sort(d.array([2, d.int(0, 5)], NUMERIC))
    return [rows, np.concatenate([d.array([2, d.int(0, 3)], rows.dtype), rows[:, ::2]], 1)]


case("Bucketize")(lambda d: [d.array(None, NUMERIC), {"boundaries": [-2.5, 0.0, d.one_of(1.0, 1.0, -1.0)]}])


def indices(d, shape):
    """Mostly in order and in range."""
    chosen = np.argwhere(d.rng.random(shape) < 0.4)
    return chosen if d.chance(0.7) else d.rng.permutation(chosen) + d.chance(0.3)


@case("SparseToDense")
def to_dense(d):
    places, dtype = indices(d, shape := d.sizes(d.int(1, 3))), d.one_of(*ANY)
    values = d.array(d.one_of([], [len(places)]), dtype)
    places = places[:, 0] if len(shape) == 1 and d.chance() else places
    return [places, np.int64(shape), values, d.array([], dtype), {"validate_indices": d.chance()}]


case("SparseReshape")(
    lambda d: [indices(d, [2, 6]), np.int64([2, 6]), np.int64(d.one_of([-1], [2, 2, 3], [3, -1], [5, -1]))]
)


@case("SparseFillEmptyRows")
def fill_empty_rows(d):
    places, dtype = indices(d, shape := d.sizes(2)), d.one_of(*ANY)
    return [places, d.array([len(places)], dtype), np.int64(shape), d.array([], dtype)]


@case("SparseTensorDenseMatMul")
def product(d):
    places, attrs = indices(d, shape := [d.int(2, 3), 3]), {"adjoint_a": d.chance(), "adjoint_b": d.chance()}
    return [places, d.floats(len(places)), np.int64(shape), d.floats(3, d.int(3, 4)), attrs]


@case("RaggedTensorToTensor")
def ragged_rows(d):
    values = d.floats(3, *d.sizes(d.int(0, 1)))
    partitions = d.one_of(
        [("ROW_SPLITS", [0, 1, 1, 3])],
        [("FIRST_DIM_SIZE", 3), ("VALUE_ROWIDS", [0, 2, 2])],
        [("ROW_SPLITS", [0, 2, 3]), ("ROW_SPLITS", [0, 2, 2, 3])],
    )
    forms, tensors = [form for form, _ in partitions], [np.int64(each) for _, each in partitions]
    ragged = 1 + len(forms) - forms.count("FIRST_DIM_SIZE")
    shape = [*(d.one_of(-1, 1, 4, 4, 4) for _ in range(ragged)), *values.shape[1:]]
    return [
        np.int64(shape if d.chance(0.9) else -1),
        values,
        d.floats(),
        tensors,
        {"row_partition_types": forms},
    ]


@case("RaggedRange")
def ranges(d):
    steps = np.int32(d.one_of(1, 2, -2, 0, [1, -1, 3]))
    return [d.ints(-2, 2, d.one_of([], [3])), d.ints(-4, 6, d.one_of([], [3], [3], [2])), steps]
