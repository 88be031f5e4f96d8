"""Operands for ops that make, move, cut and join tensors."""

import numpy as np

from tests.ops.draw import ANY, case

NUMERIC = [np.float32, np.int32, np.int64]

case("Shape Size Rank Where")(lambda d: [d.array(None, [*NUMERIC, bool])])
case("ShapeN IdentityN")(lambda d: [[d.array(None, np.int32) for _ in range(d.int(1, 3))]])
case("Fill")(lambda d: [np.int32(d.shape()), d.array([])])
case("InvertPermutation")(lambda d: [np.int32(d.rng.permutation(4)) if d.chance() else d.ints(-1, 2, 3)])
case("Unique UniqueWithCounts")(lambda d: [d.array(d.shape(1, 1))])
case("ListDiff")(lambda d: [d.ints(0, 4, d.int(0, 6)), d.ints(0, 4, d.int(0, 3))])
case("LinSpace")(lambda d: [d.floats(), d.floats(), np.int32(d.int(1, 5))])
case("DataFormatVecPermute")(lambda d: [d.ints(0, 9, d.one_of([4], [4, 2])), {"dst_format": "NCHW"}])
case("StringJoin")(lambda d: [[d.array(d.one_of([], [2], [2]), object) for _ in "abc"], {"separator": ","}])


@case("BroadcastTo")
def broadcast_to(d):
    shape = d.shape()
    return [d.array(d.damaged(d.broadcastable(shape))), np.int32(shape)]


@case("BroadcastArgs BroadcastGradientArgs")
def broadcast_args(d):
    shape = d.shape()
    return [np.int32(d.damaged(d.broadcastable(shape))) for _ in range(2)]


@case("EnsureShape")
def ensure_shape(d):
    x = d.array()
    return [x, {"shape": [None if d.chance() else size for size in d.damaged(x.shape)]}]


@case("Range")
def range_(d):
    dtype = d.one_of(*NUMERIC, np.float64)
    scale = d.one_of(1, 0.1, 0.25) if np.dtype(dtype).kind == "f" else 1
    return [
        dtype(n * scale) for n in (d.one_of(0, 0, 2, -3), d.int(-5, 9), d.one_of(1, 1, 1, 2, 3, -1, -2, 0))
    ]


@case("OneHot")
def one_hot(d):
    indices, dtype = d.ints(-1, 4, d.shape()), d.one_of(*NUMERIC)
    return [indices, np.int32(d.int(0, 4)), dtype(5), dtype(-1), {"axis": d.int(-1, indices.ndim)}]


@case("Reshape")
def reshape(d):
    x = d.array()
    target = d.rng.permutation([*x.shape, *[1] * d.int(0, 1)]).tolist()
    if len(target) > 1 and d.chance():
        target[:2] = [target[0] * target[1]]
    if target and d.chance(0.6):
        target[d.int(0, len(target) - 1)] = d.one_of(-1, -1, -1, -1, -2)
    return [x, np.array(d.damaged(target), d.one_of(np.int32, np.int64))]


@case("ExpandDims")
def expand_dims(d):
    x = d.array()
    return [x, np.int32(d.axis(x.ndim + 1))]


@case("Squeeze")
def squeeze(d):
    x = d.array()
    return [x, {"axis": [d.axis(x.ndim) for _ in range(d.int(0, 2))]}]


@case("Transpose")
def transpose(d):
    x = d.array()
    return [x, np.int32(d.rng.permutation(x.ndim)) if d.chance(0.8) else d.ints(-1, 2, x.ndim)]


@case("ReverseV2")
def reverse(d):
    x = d.array()
    return [x, np.int32([d.axis(x.ndim) for _ in range(d.int(0, 2))])]


@case("ReverseSequence")
def reverse_sequence(d):
    x = d.floats(*d.sizes(3))
    return [x, d.ints(0, x.shape[1], x.shape[0]), {"seq_dim": 1}]


@case("Roll")
def roll(d):
    x, count = d.array(d.shape(1), NUMERIC), d.int(1, 2)
    return [x, d.ints(-5, 5, count), np.int32([d.axis(x.ndim) for _ in range(count)])]


@case("Tile")
def tile(d):
    x = d.array()
    return [x, d.ints(0, 3, d.damaged([x.ndim]))]


@case("Pad PadV2 MirrorPad")
def pad(d):
    x = d.array(None, NUMERIC if d.op == "MirrorPad" else ANY)
    last = {"PadV2": d.array([], x.dtype), "MirrorPad": {"mode": d.one_of("REFLECT", "SYMMETRIC")}}
    return [x, d.ints(-d.chance(0.1), d.int(1, 2), (x.ndim, 2)), last.get(d.op, {})]


case("SpaceToDepth DepthToSpace")(lambda d: [d.floats(*(2 * n for n in d.sizes(4))), {"block_size": 2}])
case("SpaceToBatchND BatchToSpaceND")(
    lambda d: [d.floats(4, *d.sizes(3, 2, 5)), d.ints(1, 2, 2), d.ints(0, 2, (2, 2))]
)


@case("StridedSlice")
def strided_slice(d):
    x = d.array(d.shape(0, 4) if d.chance(0.8) else [5])
    count = d.int(0, x.ndim + 1)
    masks = {f"{name}_mask": d.int(0, 31) * d.chance(0.7) for name in ("begin", "end")}
    masks |= {f"{name}_mask": d.int(0, 31) & d.int(0, 31) for name in ("new_axis", "shrink_axis")}
    masks["ellipsis_mask"] = d.one_of(0, 0, 0, 0, 0, 0, 1, 1, 2, 4, 3)
    strides = np.int32([d.one_of(1, 1, 1, 1, 1, 1, 2, 3, -1, -1, -2, 0) for _ in range(count)])
    return [x, d.ints(-3, 2, count) * np.int32(d.chance(0.7)), d.ints(-5, 5, count), strides, masks]


@case("Slice")
def slice_(d):
    x = d.array()
    return [x, d.ints(-d.chance(0.1), 1, x.ndim), d.ints(-1, d.int(0, 2), x.ndim)]


@case("ConcatV2 Concat ConcatOffset")
def concat(d):
    shape, dtype = d.shape(1), d.one_of(*ANY)
    axis = d.axis(len(shape))
    shapes = [
        d.damaged([d.int(0, 3) if i == axis % len(shape) else size for i, size in enumerate(shape)])
        for _ in range(d.int(2, 3))
    ]
    parts = [np.int32(each) if d.op == "ConcatOffset" else d.array(each, dtype) for each in shapes]
    return [parts, np.int32(axis)][:: 1 if d.op == "ConcatV2" else -1]


@case("Pack")
def pack(d):
    x = d.array()
    return [
        [x, *(d.array(d.damaged(x.shape), x.dtype) for _ in range(d.int(0, 2)))],
        {"axis": d.axis(x.ndim + 1)},
    ]


@case("Unpack")
def unpack(d):
    x = d.array(d.shape(1))
    axis = d.int(-x.ndim, x.ndim - 1)
    return [x, {"axis": axis, "num": max(x.shape[axis], 1)}]


@case("Split")
def split(d):
    x = d.array(d.shape(1))
    return [np.int32(d.axis(x.ndim)), x, {"num_split": d.int(1, 3)}]


@case("SplitV")
def split_v(d):
    x = d.array(d.shape(1))
    sizes = d.rng.permutation([d.one_of(-1, -1, 1), *d.sizes(d.int(0, 2), 0, 2)])
    return [x, np.int32(sizes), np.int32(d.axis(x.ndim)), {"num_split": len(sizes)}]


@case("Gather GatherV2")
def gather(d):
    x = d.array(d.shape(1))
    batch = d.op == "GatherV2" and d.chance(0.2)
    operands = [x, d.ints(-d.chance(0.1), d.int(0, 2), [*x.shape[:batch], *d.shape(0, 2)])]
    return operands if d.op == "Gather" else [*operands, np.int32(d.axis(x.ndim)), {"batch_dims": int(batch)}]


@case("GatherNd ScatterNd TensorScatterUpdate TensorScatterAdd TensorScatterSub")
@case("TensorScatterMin TensorScatterMax")
def by_coordinates(d):
    x = d.array(d.shape(1), NUMERIC)
    indices = d.ints(-d.chance(0.1), d.int(0, 1), [*d.shape(0, 2), d.int(0, x.ndim)])
    updates = d.array(d.damaged([*indices.shape[:-1], *x.shape[indices.shape[-1] :]]), x.dtype)
    if d.op == "ScatterNd":
        return [indices, updates, np.int32(x.shape)]
    return [x, indices] if d.op == "GatherNd" else [x, indices, updates]


@case("DynamicPartition")
def partition(d):
    x = d.array(d.shape(1), NUMERIC)
    return [x, d.ints(0, 2, x.shape[:1]), {"num_partitions": 3}]


@case("DynamicStitch ParallelDynamicStitch")
def stitch(d):
    row, dtype = d.shape(0, 1), d.one_of(*NUMERIC)
    indices = [np.arange(4, dtype=np.int32), d.ints(0, 4, d.shape(0, 1))]
    return [indices, [d.array([*index.shape, *row], dtype) for index in indices]]
