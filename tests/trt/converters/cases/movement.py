"""Ops that rearrange, cut, join or make elements."""

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.trt.converters.draw import ANY_TYPE, FLOAT32, FLOATS, INTEGERS, NUMBERS, Dynamic, cases, least, raw


def anything(d, shape):
    return d.tensor(shape, d.dtype(ANY_TYPE))


@cases("Identity", "PreventGradient", "Snapshot", "StopGradient", "ZerosLike", "OnesLike", count=3)
@cases("Rank", count=2)
def of_one_tensor(d, op):
    return raw(op, anything(d, d.shape()))


@cases("IdentityN", "ShapeN", count=2)
def of_several_tensors(d, op):
    return raw(op, [d.tensor(d.shape(1)), d.tensor(d.shape(1))])


@cases("Shape", "Size")
def measure(d, op):
    return raw(op, anything(d, d.shape(1)), out_type=d.index_type())


@cases("EnsureShape", count=2)
def ensure_shape(d, op):
    return raw(op, d.tensor([d.size(), 3]), [None, 3])


@cases("BroadcastArgs", count=2)
def broadcast_shapes(d, op):
    return raw(op, d.fed([np.int32([4, 1, 3])]), d.sizes([d.size(), 1]))


@cases("Reshape", count=8)
def reshape(d, op):
    first, second = d.size(), d.size()
    wanted = d.choice([[first, 6, second], [-1, 3], [second, -1], [2, first, second * 3], [-1]])
    return raw(op, anything(d, [first, 2, second, 3]), d.sizes(wanted, d.index_type()))


@cases("Squeeze", count=6)
def squeeze(d, op):
    shape = d.shape(1)
    axes = d.axes(len(shape), low=d.is_dynamic)
    for axis in axes:
        shape[axis] = 1
    return raw(op, anything(d, shape), axes)


@cases("ExpandDims", count=6)
def expand_dims(d, op):
    shape = d.shape()
    return raw(op, anything(d, shape), d.integers(d.axis(len(shape) + 1)))


@cases("Transpose", "ConjugateTranspose")
def transpose(d, op):
    shape = d.shape(1)
    return raw(op, anything(d, shape), d.integers(d.sample(range(len(shape)), len(shape))))


@cases("StridedSlice", count=30)
def strided_slice(d, op):
    def bound():
        return (
            None if d.flip() else d.scalar_size(d.size(0, 3)) - 2 if d.number % 4 == 3 else d.randint(-5, 5)
        )

    def item(size):
        if d.random() < 0.25:
            return d.randrange(-least(size), least(size))
        step = d.choice([1, 1, 2, 3, -1, -2])
        # Mostly not empty.
        first, last = d.choice([(bound(), None), (None, bound()), (1, -1)[:: 1 if step > 0 else -1]])
        return slice(first, last, step)

    def is_empty(part, size):
        return not any(map(tf.is_tensor, (part.start, part.stop))) and not range(size)[part]

    shape = [size + 2 for size in d.shape(1, 3)]
    items = [item(size) for size in shape]
    # What is sure to be empty stays native.
    while any(isinstance(a, slice) and isinstance(n, int) and is_empty(a, n) for a, n in zip(items, shape)):
        items = [item(size) for size in shape]
    if d.random() < 0.3:
        start = d.randrange(len(items))
        items[start : d.randint(start, len(items))] = [...]
    if d.random() < 0.3:
        items.insert(d.randint(0, len(items)), None)
    return anything(d, shape)[tuple(items)]


@cases("StridedSlice", count=2)
def index_from_data(d, op):
    x = d.tensor([d.size(3), d.size(3), 4])
    return x[1:, d.fed([np.int32(-2)]), d.fed([np.int32(1)])]


@cases("Slice", count=8)
def block(d, op):
    shape, dtype = [size + 1 for size in d.shape(1)], d.index_type()
    begin = [d.randrange(least(size)) for size in shape]
    counts = [d.choice([-1, 1, size + -start]) for size, start in zip(shape, begin)]
    return raw(op, anything(d, shape), d.sizes(begin, dtype), d.sizes(counts, dtype))


@cases("Split", "SplitV", "Unpack", count=6)
def split(d, op):
    shape, count = d.shape(1, 3), d.randint(1, 3)
    axis = d.axis(len(shape))
    if op == "Unpack":
        shape[axis] = count
        return raw(op, anything(d, shape), count, axis)
    if op == "Split":
        shape[axis] *= count
        return raw(op, axis, anything(d, shape), count)
    sizes = [1, 2, -1 if d.flip() else shape[axis]]
    shape[axis] += 3
    d.shuffle(sizes)
    return raw(op, anything(d, shape), d.sizes(sizes, "int64"), axis, 3)


@cases("ReverseV2", "Reverse")
def reverse(d, op):
    shape = d.shape(1)
    axes = d.integers(d.axes(len(shape), 1)) if op == "ReverseV2" else [d.flip() for _ in shape]
    return raw(op, anything(d, shape), axes)


@cases("Roll")
def roll(d, op):
    shape = d.shape(1)
    axes = [d.axis(len(shape)) for _ in range(d.randint(1, 3))]
    return raw(op, anything(d, shape), d.integers([d.randint(-7, 7) for _ in axes]), d.integers(axes))


@cases("ConcatV2", "Concat", "Pack", count=6)
def join(d, op):
    shape, dtype = d.shape(op != "Pack", 3), d.dtype(ANY_TYPE)
    if op == "Pack":
        return raw(op, [d.tensor(shape, dtype) for _ in range(d.randint(1, 3))], d.axis(len(shape) + 1))
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.randint(2, 3)):
        shape[axis] = d.size()
        parts.append(d.tensor(shape, dtype))
    return raw(op, parts, d.integers(axis)) if op == "ConcatV2" else raw(op, axis, parts)


@cases("ConcatV2", count=2)
def with_an_empty_part(d, op):
    x = d.tensor([d.size(), 3])
    return raw(op, [np.zeros((0, 3), np.float32), x, x[3:] if x.shape[0] is None else x], 0)


@cases("Tile", count=8)
def tile(d, op):
    shape = d.shape(1, 3)
    return raw(op, anything(d, shape), d.sizes([d.size(1, 2) for _ in shape], d.index_type()))


@cases("BroadcastTo", count=6)
def broadcast_to(d, op):
    shape = d.shape(1)
    return raw(op, anything(d, d.broadcastable(shape)), d.sizes(shape))


@cases("Pad", "PadV2", "MirrorPad", count=8)
def pad(d, op):
    shape, dtype = [size + 2 for size in d.shape(1, 2 + d.flip())], d.dtype(NUMBERS)
    x = d.tensor(shape, dtype)
    flat = [Dynamic(1, 2) if d.number % 4 == 3 and d.flip() else d.randint(0, 2) for _ in shape * 2]
    amounts = tf.reshape(d.sizes(flat), [-1, 2]) if d.number % 4 == 3 else np.int32(flat).reshape(-1, 2)
    if op == "MirrorPad":
        return raw(op, x, amounts, d.choice(["REFLECT", "SYMMETRIC"]))
    return raw(op, x, amounts, *([d.tensor([], dtype)] if op == "PadV2" else []))


@cases("Fill", count=6)
def fill(d, op):
    value = anything(d, [])
    return raw(op, d.sizes(d.shape(), d.index_type()), value)


@cases("Range", count=6)
def count(d, op):
    dtype, step = d.index_type(), d.cycle(1, 2, -1, -3)
    ends = [d.integers(d.randint(-2, 1), dtype), d.scalar_size(Dynamic(2, 7), dtype)]
    return raw(op, *ends[:: 1 if step > 0 else -1], d.integers(step, dtype))


@cases("Range", count=4)
def positions(d, op):
    """As keras-hub's rotary embeddings count them."""
    length, step = tf.cast(d.scalar_size(Dynamic(2, 7)), "float32"), d.cycle(1.0, 2.0, -3.0, 1.0)
    return raw(op, *[float(d.randint(-2, 1)), length][:: 1 if step > 0 else -1], step)


@cases("Slice", "XlaDynamicSlice", "XlaDynamicUpdateSlice", count=6)
def block_at_computed_place(d, op):
    """XLA's ops clamp the place, and Slice needs it to be in range."""
    shape, dtype = [size + 2 for size in d.shape(1, 3)], d.dtype(FLOAT32 + INTEGERS)
    x, sizes = d.tensor(shape, dtype), [d.randint(1, 2) for _ in shape]
    reach = {"low": 0, "high": 1} if op == "Slice" else {"low": -1, "high": 6}
    begin = d.tensor([len(shape)], "int32", constant=False, **reach)
    if op == "Slice":
        return raw(op, x, begin, sizes)
    start = tf.clip_by_value(begin, 0, tf.shape(x) - sizes)
    if op == "XlaDynamicSlice":
        d.oracle = lambda: tf.slice(x, start, sizes)
        return xla.dynamic_slice(x, begin, sizes)
    update, edges = d.tensor(sizes, dtype), tf.stack([start, tf.shape(x) - start - sizes], 1)
    d.oracle = lambda: tf.where(tf.pad(tf.ones(sizes), edges) > 0, tf.pad(update, edges), x)
    return xla.dynamic_update_slice(x, update, begin)


@cases("LinSpace", count=3)
def evenly_spaced(d, op):
    return raw(op, d.tensor([]), d.tensor([]), d.cycle(5, 1, 12))


@cases("OneHot", count=8)
def one_hot(d, op):
    shape, dtype = d.shape(0, 3), d.dtype(ANY_TYPE)
    kind = d.cycle(*INTEGERS, "uint8")
    indices = d.tensor(shape, kind, among=[0, 1, 2, 9] + ([] if kind == "uint8" else [-1, -2]))
    on, off = d.tensor([], dtype), d.tensor([], dtype)
    return raw(op, indices, d.scalar_size(d.size(2)), on, off, d.randint(-1, len(shape)))


@cases("DepthToSpace", "SpaceToDepth", count=6)
def depth_and_space(d, op):
    block, batch, height, width, depth = d.randint(2, 3), d.size(1, 2), d.size(1, 2), d.size(1, 2), 2
    sizes = (
        [height, width, depth * block**2] if op == "DepthToSpace" else [height * block, width * block, depth]
    )
    x = d.tensor([batch, *sizes], d.dtype(FLOATS + INTEGERS))
    if d.flip():
        return raw(op, x, block)
    d.oracle = lambda: tf.transpose(raw(op, x, block), [0, 3, 1, 2])
    return raw(op, tf.transpose(x, [0, 3, 1, 2]), block, "NCHW")


@cases("SpaceToBatchND", "SpaceToBatch", "BatchToSpaceND", "BatchToSpace")
def batch_and_space(d, op):
    is_general = op.endswith("ND")
    blocks = [d.randint(1, 3) for _ in range(d.randint(1, 2))] if is_general else [2, 2]
    edges = [[d.randint(0, 1), d.randint(0, 1)] for _ in blocks]
    rest = [2] * (d.randint(0, 2) if is_general else 1)
    if op.startswith("Space"):
        shape = [d.size(1, 2), *(d.size(3, 3) * block + -sum(edge) for block, edge in zip(blocks, edges))]
    else:
        shape = [d.size(1, 1) * int(np.prod(blocks)), *(d.size(3, 3) for _ in blocks)]
    x = d.tensor(shape + rest, d.dtype(FLOATS))
    return raw(op, x, blocks, edges) if is_general else raw(op, x, edges, 2)
