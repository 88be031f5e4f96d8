"""Motifs of elementwise ops and constants."""

from passes.testing.generate.draft import Draft, Operand, motif, tf

_ANY_TYPE = "Identity Neg Abs Square Snapshot StopGradient OnesLike ZerosLike"
_SMOOTH = "Relu Relu6 Tanh Sigmoid Elu"
_STEEP = "Reciprocal Sqrt Rsqrt Exp Log Floor Sign"
_BINARY = "AddV2 Add Sub Mul Maximum Minimum SquaredDifference"
_COMPARISONS = "Less LessEqual Greater GreaterEqual Equal NotEqual"


def _apply(op: str, *operands: Operand) -> Operand:
    function = getattr(tf.raw_ops, op)
    names = function.__wrapped__.__code__.co_varnames
    return function(**dict(zip(names, operands)))


def _register_unary(op: str, **traits: bool) -> None:
    @motif(op, **traits)
    def once_or_twice(draft: Draft, x: Operand) -> Operand:
        return _apply(op, _apply(op, x) if draft.chance() else x)


def _register_binary(op: str, **traits: bool) -> None:
    @motif(op, **traits)
    def with_constants_or_partner(draft: Draft, x: Operand) -> Operand:
        for _ in range(draft.integer(1, 2)):
            y = draft.constant_for(x) if draft.chance() else draft.partner(x)
            y = tf.negative(y) if draft.integer(0, 5) == 5 else y
            x = _apply(op, *draft.choice([(x, y), (y, x)]))
        return x


for _op in _ANY_TYPE.split():
    _register_unary(_op)
for _op in _SMOOTH.split():
    _register_unary(_op, needs_floats=True)
for _op in _STEEP.split():
    _register_unary(_op, needs_floats=True, amplifies=True)
for _op in _BINARY.split():
    _register_binary(_op)
_register_binary("RealDiv", needs_floats=True, amplifies=True)


def _register_neutral(op: str, number: int) -> None:
    @motif(op)
    def with_neutral_operand(draft: Draft, x: Operand) -> list[Operand]:
        # Few computed values are -0.0, which tells a neutral operand from one that only seems so.
        fed = draft.placeholder([8], x.dtype)
        return [_apply(op, each, draft.constant_for(each, number)) for each in (x, fed)]


for _op, _number in {"AddV2": 0, "Sub": 0, "Mul": 1}.items():
    _register_neutral(_op, _number)


@motif("FloorDiv FloorMod", amplifies=True)
def divide_by_constant(draft: Draft, x: Operand) -> Operand:
    return _apply(draft.choice(["FloorDiv", "FloorMod"]), x, tf.constant(draft.choice([1, 2, -3]), x.dtype))


@motif("Pow", needs_floats=True, amplifies=True)
def power(draft: Draft, x: Operand) -> Operand:
    return tf.pow(x, tf.constant(draft.choice([1, 2, 0, 0.5, -1, 3]), x.dtype))


@motif("AddN")
def sum_of_several(draft: Draft, x: Operand) -> Operand:
    others = [draft.choice([draft.partner, tf.zeros_like])(x) for _ in range(draft.integer(0, 2))]
    if len(others) == 2 and x.dtype.is_floating:
        # TensorFlow starts from whichever operand's buffer it can reuse, so the same graph rounds or
        # overflows differently, depending on what else is fetched. A constant's buffer is never reused.
        is_static = x.shape.is_fully_defined()
        others[1] = tf.constant(draft.array(x.shape, x.dtype)) if is_static else tf.zeros_like(x)
    return tf.raw_ops.AddN(inputs=[x, *others])


@motif("Cast", amplifies=True)
def there_and_back(draft: Draft, x: Operand) -> Operand:
    # A float that no integer can hold casts to an undefined one.
    integers = [] if x.dtype.is_floating and draft.special_values else [tf.int64, tf.int32]
    between = draft.choice([x.dtype, tf.bool, *integers, *([tf.float64, tf.float16] * x.dtype.is_floating)])
    is_rounded = x.dtype.is_floating and between.is_integer
    source = tf.clip_by_value(tf.where(tf.math.is_finite(x), x, 0), -4, 4) if is_rounded else x
    return tf.raw_ops.Cast(x=tf.raw_ops.Cast(x=source, DstT=between), DstT=x.dtype)


@motif(f"{_COMPARISONS} LogicalNot LogicalAnd LogicalOr SelectV2", amplifies=True)
def select(draft: Draft, x: Operand) -> Operand:
    condition = _apply(draft.choice(_COMPARISONS.split()), x, draft.partner(x))
    for op in draft.choice([[], ["LogicalNot"], ["LogicalNot"] * 2, ["LogicalAnd"], ["LogicalOr"]]):
        condition = _apply(op, condition, *([] if op == "LogicalNot" else [tf.constant(draft.chance())]))
    condition = draft.choice([condition, condition, tf.constant(True), tf.constant(False)])
    return tf.where(condition, x, draft.choice([draft.partner, draft.constant_for])(x))


@motif("Const Mul AddV2")
def constant_expression(draft: Draft, x: Operand) -> Operand:
    constant = draft.constant_for(x)
    folded = draft.grow(constant)[0] if draft.depth == 0 and draft.chance() else constant * constant + 1
    is_usable = folded.dtype == x.dtype and folded.shape == constant.shape
    return x + (folded if is_usable else constant)


@motif("Fill Shape Size Rank")
def from_shape(draft: Draft, x: Operand) -> list[Operand]:
    shape = tf.raw_ops.Shape(input=x, out_type=draft.choice([tf.int32, tf.int64]))
    count = draft.choice([tf.raw_ops.Size, tf.raw_ops.Rank])(input=x)
    filled = tf.fill(shape, tf.cast(count, x.dtype))
    filled.set_shape(x.shape)
    return [x + filled, shape]


@motif("Sub Mul")
def computed_twice(draft: Draft, x: Operand) -> Operand:
    op, y = draft.choice(["Sub", "Mul"]), draft.partner(x)
    return _apply(op, x, y) + _apply(op, *draft.choice([(x, y), (y, x)]))


@motif("Mul")
def broadcast_by_ones(draft: Draft, x: Operand) -> list[Operand]:
    """The product has the values of `x`, but not its shape."""
    return [x * tf.ones([draft.integer(1, 2), *[1] * x.shape.rank], x.dtype), x * draft.constant_for(x, 1)]


def _term(draft: Draft, x: Operand, ops: list[str], depth: int) -> Operand:
    if depth == 0 or draft.integer(0, 4) == 4:
        number = tf.constant(draft.choice([0, 1, 1, 2, 4, -2]), x.dtype)
        filled, masked = tf.fill(tf.shape(x), number), tf.cast(tf.fill(tf.shape(x), draft.chance()), x.dtype)
        return draft.choice([x, draft.partner(x), number, number, filled, filled, masked])
    op = draft.choice(ops)
    count = 1 if op in ("Neg", "Abs") else 2
    operands = [_term(draft, x, ops, depth - 1) for _ in range(count)]
    if op in _COMPARISONS.split():
        return tf.where(_apply(op, *operands), _term(draft, x, ops, 0), _term(draft, x, ops, 0))
    return _apply(op, *operands)


def _register_formula(ops: str, **traits: bool) -> None:
    @motif(f"{ops} Fill", **traits)
    def formula(draft: Draft, x: Operand) -> Operand:
        """Numbers and filled tensors among the operands, for a compiler to fold and to rearrange."""
        return _apply(draft.choice(["Mul", "AddV2"]), x, _term(draft, x, ops.split(), draft.integer(1, 3)))


_register_formula("AddV2 Sub Sub Mul Neg Abs Maximum Minimum")
_register_formula("Sub Neg Minimum Less GreaterEqual Equal", amplifies=True)
