"""Motifs of ops that rearrange, cut, join or reduce tensors."""

import math

import numpy as np

from passes.testing.generate.draft import Draft, Operand, dims_of, motif, tf


def _transpose(x: Operand, order: list[int]) -> Operand:
    return tf.raw_ops.Transpose(x=x, perm=tf.constant(order, tf.int32))


def _sizes(x: Operand) -> list[Operand]:
    """Each size as a number where it is known, else read from the tensor, as Keras does."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(dims_of(x))]


def _restored(y: Operand, x: Operand) -> Operand:
    y = tf.reshape(y, tf.stack(_sizes(x)) if x.shape.rank else tf.constant([], tf.int32))
    y.set_shape(x.shape)
    return y


@motif("Transpose")
def transposes(draft: Draft, x: Operand) -> Operand:
    # Fewer than three axes give the same result in any order.
    x = draft.ranked(x, draft.choice([0, 3, 3]))
    for _ in range(draft.integer(1, 3)):
        x = _transpose(x, draft.permutation(x.shape.rank))
    return x


@motif("Transpose Abs Mul AddV2")
def between_transposes(draft: Draft, x: Operand) -> Operand:
    order = draft.permutation(x.shape.rank)
    y = _transpose(x, order)
    kind = draft.integer(0, 2)
    if kind == 2:
        y += _transpose(draft.partner(x), order)
    else:
        y = y * tf.constant(draft.array([size or 1 for size in dims_of(y)][-1:])) if kind else tf.abs(y)
    return _transpose(y, np.argsort(order).tolist())


@motif("Reshape Shape StridedSlice Pack")
def flatten_and_restore(draft: Draft, x: Operand) -> Operand:
    flat = tf.reshape(x, draft.choice([[-1], [1, -1], tf.shape(x)]))
    return _restored(tf.abs(flat) if draft.chance() else flat, x)


@motif("Reshape")
def merge_axes(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 2)
    first, *rest = dims_of(x)
    if None in rest:
        return tf.reshape(x, tf.shape(x))
    y = tf.reshape(x, [draft.choice([-1, _sizes(x)[0]]), math.prod(filter(None, rest))])
    y.set_shape([first, None])
    return y


@motif("ExpandDims Squeeze")
def expand_and_squeeze(draft: Draft, x: Operand) -> Operand:
    y = tf.expand_dims(x, draft.integer(-x.shape.rank - 1, x.shape.rank))
    ones = [axis for axis, size in enumerate(dims_of(y)) if size == 1]
    return tf.squeeze(y, draft.choice(ones)) if draft.chance() else y


@motif("Pad PadV2 MirrorPad")
def pads(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 1)
    for _ in range(draft.integer(1, 2)):
        amounts = [[0, 0] if size is None else draft.choice([[0, 0], [1, 0], [1, 1]]) for size in dims_of(x)]
        x = tf.pad(x, amounts, *draft.choice([("CONSTANT", 0), ("CONSTANT", 2), ("SYMMETRIC", 0)]))
    return x


@motif("Slice")
def slices(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 1)
    for _ in range(draft.integer(1, 2)):
        dims = dims_of(x)
        begin = [0 if size is None else draft.integer(0, min(size - 1, 1)) for size in dims]
        sizes = [draft.choice([-1, size - at, 1]) if size else -1 for size, at in zip(dims, begin)]
        x = tf.slice(x, begin, sizes)
    return x


@motif("StridedSlice")
def strided_slice(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 1)
    whole = [slice(None), slice(None, None, -1)]
    partial = [slice(None), slice(0, 9), slice(None, None, 2), slice(-1, None), 0, -1]
    index: list[object] = [draft.choice(whole if size is None else [*whole, *partial]) for size in dims_of(x)]
    return x[tuple(draft.choice([index, [..., index[-1]], [None, *index]]))]


@motif("ConcatV2")
def concats(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 1)
    axis = draft.known_axis(x)
    inner = tf.concat([x, draft.partner(x)], axis)
    empty = x[(*[slice(None)] * axis, slice(0, 0))]
    parts = draft.choice([[inner], [inner, x], [x, empty], [draft.partner(x), inner]])
    return tf.concat(parts, draft.choice([axis, axis - x.shape.rank]))


@motif("Split SplitV ConcatV2")
def split_and_join(draft: Draft, x: Operand) -> list[Operand]:
    x = draft.ranked(x, 1)
    axis = draft.known_axis(x)
    size = x.shape[axis]
    parts = tf.split(x, draft.choice([size, 1, [1, size - 1]]) if size <= 4 else [1, size - 1], axis)
    return [tf.concat(draft.choice([parts, parts[::-1]]), axis)] if draft.chance() else parts[::-1]


@motif("Pack Unpack")
def stack_and_unstack(draft: Draft, x: Operand) -> list[Operand]:
    axis = draft.integer(0, x.shape.rank)
    stacked = tf.stack([x, draft.partner(x)], axis)
    parts = tf.unstack(stacked, axis=axis)
    return [stacked[(*[slice(None)] * axis, 1)], tf.stack(parts, axis)] if draft.chance() else parts


@motif("Tile ReverseV2 BroadcastTo GatherV2")
def repeat_or_pick(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 1)
    axis, kind = draft.known_axis(x), draft.integer(0, 3)
    if kind == 0:
        return tf.tile(x, [draft.integer(1, 2) if each == axis else 1 for each in range(x.shape.rank)])
    if kind == 1:
        return tf.reverse(x, draft.choice([[axis], tf.constant([], tf.int32)]))
    if kind == 2:
        return tf.gather(x, draft.choice([0, [0, 0], list(range(x.shape[axis]))]), axis=axis)
    y = tf.broadcast_to(x, tf.shape(x))
    y.set_shape(x.shape)
    return y


@motif("Sum Mean Max Min")
def reduce(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 1)
    op = getattr(tf.raw_ops, draft.choice(["Sum", "Mean", "Max", "Min"]))
    axes = draft.choice([[draft.known_axis(x)], [-1], []])
    return op(input=x, axis=tf.constant(axes, tf.int32), keep_dims=draft.chance())


@motif("IdentityN ShapeN")
def several_at_once(draft: Draft, x: Operand) -> list[Operand]:
    pair = [x, draft.choice(draft.operands)]
    return [*tf.identity_n(pair), tf.shape_n(pair)[draft.integer(0, 1)]]
