"""Motifs of what exporters leave behind: each is there to set off a rule that chance would rarely reach."""

from collections.abc import Callable

import numpy as np

from passes.testing.generate.draft import Draft, Operand, dims_of, motif, tf

raw = tf.raw_ops


def _on_last_axis(ops: str, *forms: Callable[[Operand, Operand], Operand], **traits: bool) -> None:
    """Register functions of two operands of one shape, whose last size is known. One motif applies all."""

    @motif(ops, **traits)
    def idiom(draft: Draft, x: Operand) -> list[Operand]:
        x = draft.ranked(x, 1, 3)
        results = [tf.nest.flatten(form(x, draft.partner(x))) for form in forms]
        return [y for at in draft.permutation(len(forms)) for y in results[at]]


def _along_last(x: Operand, last: object, other: object) -> list[object]:
    return [*[other] * (x.shape.rank - 1), last]


def _tiled(x: Operand, times: int) -> Operand:
    return raw.Tile(input=x, multiples=_along_last(x, times, 1))


def _padded(x: Operand) -> Operand:
    return raw.Pad(input=x, paddings=_along_last(x, [1, 0], [0, 0]))


def _reshaped_like(x: Operand, y: Operand) -> Operand:
    return raw.Reshape(tensor=x, shape=raw.Shape(input=y))


_on_last_axis(
    "ConcatV2 Split",
    lambda x, y: tf.split(tf.concat([x, y], -1), 2, -1),
    lambda x, _: tf.concat(tf.split(_tiled(x, 2), 2, -1), -1),
    lambda x, _: raw.Split(axis=-1, value=x, num_split=1),
)
_on_last_axis(
    "ConcatV2 StridedSlice",
    lambda x, _: tf.concat([x, abs(x)], -1)[..., : x.shape[-1]],
    lambda x, _: tf.concat([x, x[..., :0], abs(x)], -1),
)
_on_last_axis(
    "Pack Unpack",
    lambda x, _: tf.stack(tf.unstack(_tiled(x, 2), axis=-1), -1),
    lambda x, _: tf.unstack(x[..., :1], axis=-1),
)
_on_last_axis(
    "Tile ReverseV2",
    lambda x, _: _tiled(_tiled(x, 2), 2),
    lambda x, _: _tiled(x, 1),
    lambda x, _: tf.reverse(tf.reverse(x, [-1]), [0]),
    lambda x, _: tf.reverse(x[..., :1], [-1]),
)
_on_last_axis("Pad", lambda x, _: _padded(_padded(x)))
_on_last_axis(
    "Reshape BroadcastTo EnsureShape",
    lambda x, _: _reshaped_like(abs(x), x),
    lambda x, _: raw.Reshape(tensor=x, shape=[size or -1 for size in dims_of(x)]),
    lambda x, _: raw.BroadcastTo(input=abs(x), shape=raw.Shape(input=x)),
    lambda x, _: tf.ensure_shape(abs(x), _along_last(x, x.shape[-1], None)),
)
_on_last_axis(
    "Neg Square Cast AddN",
    lambda x, y: x - tf.negative(y),
    lambda x, y: tf.square(x - y),
    lambda x, _: raw.AddN(inputs=[raw.Cast(x=x, DstT=x.dtype)]),
)
_on_last_axis(
    "Log Exp RealDiv Reciprocal",
    lambda x, _: tf.math.log(abs(x) + 1) * 2 * 3 / 4,
    lambda x, _: tf.exp(-abs(x)) - 1,
    lambda x, _: tf.math.log(tf.nn.softmax(tf.tanh(x))),
    lambda x, _: tf.math.reciprocal(tf.math.reciprocal(abs(x) + 2)),
    needs_floats=True,
    rounds=True,
)


@motif("PadV2", needs_floats=True)
def pad_with_a_zero(draft: Draft, x: Operand) -> Operand:
    x = draft.ranked(x, 1)
    filler = tf.constant(draft.choice([0.0, 0.0, -0.0]), x.dtype)
    return raw.PadV2(input=x, paddings=_along_last(x, [0, 1], [0, 0]), constant_values=filler)


@motif("Squeeze")
def nothing_to_squeeze(draft: Draft, x: Operand) -> Operand:
    return tf.squeeze(draft.placeholder([2, draft.integer(1, 3)]))


@motif("ConcatV2 Const")
def constant_parts(draft: Draft, x: Operand) -> Operand:
    parts = [tf.constant(draft.array([size])) for size in (2, 3)]
    return tf.concat([draft.placeholder([2]), *parts], 0)


@motif("ArgMax Tanh", needs_floats=True, amplifies=True)
def best_class(draft: Draft, x: Operand) -> Operand:
    x = draft.placeholder([None, 3])
    return tf.argmax(tf.tanh(x), -1)


@motif("Shape ShapeN")
def computed_sizes(draft: Draft, x: Operand) -> list[Operand]:
    rows = draft.placeholder([None, 2])
    unknown, known = tf.shape_n([rows, draft.placeholder([3])])
    return [(unknown[0] - draft.integer(0, 2)) * 2 + draft.integer(0, 3), known]


@motif("Assert Equal Shape", amplifies=True, checks=True)
def shape_check(draft: Draft, x: Operand) -> Operand:
    """As tf.debugging writes it: the Assert of a large message is inside a branch."""
    x = draft.ranked(x, 1)
    sizes = raw.Shape(input=x)
    holds = draft.choice([tf.equal(sizes, raw.Shape(input=abs(x))), sizes >= 0, sizes > draft.integer(0, 1)])
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(holds), [draft.choice([sizes, x])])]):
        return tf.identity(x)


@motif("Where MatrixBandPart", amplifies=True)
def upper_triangle(draft: Draft, x: Operand) -> Operand:
    x = draft.placeholder([None, 3, 3])
    mask = tf.linalg.band_part(tf.ones_like(x), 0, draft.choice([-1, 1])) > 0
    return tf.reduce_sum(tf.where(mask))


@motif("Where Max Min", amplifies=True)
def outermost_position(draft: Draft, x: Operand) -> Operand:
    positions = tf.where(draft.placeholder([None], tf.bool))
    return draft.choice([tf.reduce_max, tf.reduce_min])(positions, [0, 1])


@motif("PlaceholderWithDefault RandomUniform Floor GreaterEqual", needs_floats=True)
def idle_dropout(draft: Draft, x: Operand) -> Operand:
    with draft.outermost():
        keep = tf.compat.v1.placeholder_with_default(tf.constant(1, x.dtype), [])
    noise = tf.random.uniform(raw.Shape(input=x), dtype=x.dtype)
    y = x / keep * tf.floor(keep + noise) if draft.chance() else tf.where(noise >= 1 - keep, x / keep, 0)
    y.set_shape(x.shape)
    return y


@motif("VarHandleOp AssignAddVariableOp", keeps_state=True)
def call_counter(draft: Draft, x: Operand) -> Operand:
    """A stored variable that each run advances, and that perhaps nothing reads."""
    if draft.depth:
        return tf.identity(x)
    start = draft.stored(np.zeros((), x.dtype.as_numpy_dtype))
    handle = start.op.inputs[0]
    with tf.control_dependencies([raw.AssignAddVariableOp(resource=handle, value=tf.ones([], x.dtype))]):
        return x + draft.read(handle, []) if draft.integer(0, 2) == 2 else tf.identity(x)
