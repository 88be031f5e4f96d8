"""What a model does with an input, and so which values and shapes suit it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from passes.ir import DType, Function, Node, Value
from passes.ir.semantics import CALL, CASE, IF, WHILE
from passes.ops import infer_shapes, traits
from passes.verify.encoded import DECODERS

Dims = tuple[int | None, ...]

# These keep the values and the shape.
_FORWARDING = frozenset({*traits.IDENTITY, "Cast", "CheckNumerics", "Enter", "Merge", "Switch"})
# These keep the values, or some of them.
_MOVING = _FORWARDING | frozenset(
    """BroadcastTo ConcatV2 ExpandDims MirrorPad Pack Pad PadV2 Reshape ReverseV2 Slice Split SplitV Squeeze
    StridedSlice Tile Transpose Unique Unpack""".split()  # noqa: SIM905
)
_INDEX_PRESERVING = _MOVING | {*traits.ADD, "Maximum", "Minimum", "Select", "SelectV2"}
_SIGN_PRESERVING = _MOVING | {"AvgPool", "Max", "MaxPool", "Mean", "Min", "Prod", "Sum", "Cumsum", "Tanh"}
_SCALING = frozenset({*traits.ADD, "Mul", "RealDiv", "Sub"})
_LOOKUPS = ("Gather", "GatherV2", "ResourceGather")
# By op, an interval well inside the domain of its first operand.
_DOMAINS = {
    **dict.fromkeys(("Log", "Log1p", "Sqrt", "Rsqrt", "Pow", "Lgamma", "Digamma"), (0.1, 0.9)),
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Erfinv", "Ndtri"), (0.1, 0.9)),
    "Acosh": (1.1, 2.0),
}
# The operands that may not be zero: divisors, and sizes of results.
_NONZERO = frozenset(
    {(op, 1) for op in ("Div", "FloorDiv", "FloorMod", "Mod", "RealDiv", "TruncateDiv", "Tile", "TopKV2")}
    | {(f"Resize{method}", 1) for method in ("Area", "Bicubic", "Bilinear", "NearestNeighbor")}
    | {("Fill", 0), ("Range", 1), ("Range", 2)}
)
# For an index into something whose size is not known.
_SAFE_BOUND = 2
# An attention mask is scaled to at least this, to hide positions from a softmax.
_MASKING_SCALE = 1000


@dataclass(frozen=True)
class Role:
    """Each field is None or False where the model makes no such use of the input."""

    # The size of the smallest table that it indexes.
    index_bound: int | None = None
    # The values for which its logs and roots are defined.
    domain: tuple[float, float] | None = None
    # The keep probability or dropout rate that turns dropout off.
    no_dropout: float | None = None
    # The nodes that decode a string.
    decoders: tuple[Node, ...] = ()
    is_mask: bool = False
    is_nonzero: bool = False
    # The shape that its readers need, such as () for a predicate, or (None, 13) before 13 rows of weights.
    dims: Dims | None = None


def role_of(source: Value, name: str) -> Role:
    """Best on an inlined graph: the search enters functions, but does not follow their results out."""
    moved = list(_uses(source, lambda user, position: user.op in _MOVING))
    no_dropout = _no_dropout(source) if source.dtype.is_floating else None
    decoders = _decoders(source) if source.dtype is DType.STRING else ()
    is_named_mask = re.search("mask", f"{name} {source.name}", re.IGNORECASE) is not None
    return Role(
        index_bound=_index_bound(source),
        domain=_domain(source),
        no_dropout=no_dropout,
        decoders=decoders,
        is_mask=is_named_mask or any(_hides_positions(user) for user, _ in moved),
        is_nonzero=any((user.op, position) in _NONZERO for user, position in moved),
        dims=() if no_dropout is not None else _needed_dims(source),
    )


def _uses(
    source: Value, passes_on: Callable[[Node, int], bool], actuals: dict[Value, Value] | None = None
) -> Iterator[tuple[Node, int]]:
    """Each reader of the value with the operand's position, also beyond the readers that pass it on.

    `actuals` is told what each argument of a function was in the call through which the search entered.
    """
    reached, seen = [source], {source}
    for value in reached:
        for user, position in value.uses:
            yield user, position
            if user.op == "IdentityN":
                following = [user.outputs[position]]
            elif passes_on(user, position) and not (user.op == "Switch" and position == 1):
                following = list(user.outputs)
            else:
                following = _callee_arguments(user, position, {} if actuals is None else actuals)
            reached += [each for each in following if each not in seen]
            seen.update(following)


def _callee_arguments(call: Node, position: int, actuals: dict[Value, Value]) -> list[Value]:
    functions = call.graph.model.functions
    if call.op not in CALL | IF | CASE | WHILE and call.op not in functions:
        return []
    skipped = int(call.op in IF | CASE)
    entered: list[Value] = []
    for name in call.callees:
        if name in functions and position >= skipped:
            actuals.update(zip(functions[name].arguments, call.inputs[skipped:]))
            entered += functions[name].arguments[position - skipped : position - skipped + 1]
    return entered


def _decoders(source: Value) -> tuple[Node, ...]:
    def keeps_strings(user: Node, position: int) -> bool:
        # tf.map_fn hands each element to its loop in a list.
        return user.op in _MOVING or user.op.startswith(("TensorList", "TensorArray", "DecodeBase64"))

    return tuple(
        user for user, position in _uses(source, keeps_strings) if user.op in DECODERS and not position
    )


def _index_bound(source: Value) -> int | None:
    bounds = []
    actuals: dict[Value, Value] = {}
    for user, position in _uses(source, lambda user, position: user.op in _INDEX_PRESERVING, actuals):
        if user.op in _LOOKUPS and position == 1:
            axis = user.inputs[2].constant if user.op == "GatherV2" else None
            at = int(user.attr("batch_dims", 0) if axis is None else axis.flat[0])
            bounds.append(_size(_stored_shape(user.inputs[0], actuals), at) or _SAFE_BOUND)
        elif user.op == "OneHot" and position == 0:
            depth = user.inputs[1].constant
            bounds.append(_SAFE_BOUND if depth is None else int(depth.flat[0]))
        elif user.op == "SparseSoftmaxCrossEntropyWithLogits" and position == 1:
            bounds.append(_size(user.inputs[0].shape, 1) or _SAFE_BOUND)
    return max(min(bounds), 1) if bounds else None


def _size(shape: tuple[object, ...] | None, axis: int) -> int | None:
    size = shape[axis] if shape and -len(shape) <= axis < len(shape) else None
    return size if isinstance(size, int) else None


def _stored_shape(table: Value, actuals: dict[Value, Value]) -> tuple[object, ...] | None:
    """Follow reads and arguments back to the constant or variable."""
    seen = set()
    while table not in seen:
        seen.add(table)
        node = table.node
        infer_shapes(node.graph)
        if table.dtype.has_numpy and table.shape is not None:
            return table.shape
        if node.op == "VarHandleOp":
            return tuple(node.attr("shape").dims or ())
        if node.op in ("ReadVariableOp", "Identity", "Cast", "Enter"):
            table = node.inputs[0]
        elif isinstance(node.graph, Function):
            table = actuals.get(table, table)
    return None


def _domain(source: Value) -> tuple[float, float] | None:
    def keeps_sign(user: Node, position: int) -> bool:
        if user.op in _SCALING:
            # By a constant or another input, but not x * x, which is positive anyway.
            own, other = user.inputs[position], user.inputs[1 - position]
            return other.constant is not None or (other.node.op == "Placeholder" and other is not own)
        if user.op in (*traits.MATRIX_PRODUCT, *traits.CONVOLUTION):
            # Such as a mel filter bank.
            weights = user.inputs[1 - position].constant
            return weights is not None and weights.dtype.kind == "f" and bool((weights >= 0).all())
        return position == 0 if user.op in _LOOKUPS else user.op in _SIGN_PRESERVING

    found = (
        _DOMAINS[user.op]
        for user, position in _uses(source, keeps_sign)
        if user.op in _DOMAINS and position == 0 and not _is_whole_power(user)
    )
    return max(found, default=None)


def _is_whole_power(node: Node) -> bool:
    exponent = node.inputs[1].constant if node.op == "Pow" else None
    return exponent is not None and exponent.dtype.kind != "c" and bool((exponent % 1 == 0).all())


def _is_one_minus(node: Node) -> bool:
    one = node.inputs[0].constant if node.op == "Sub" else None
    return one is not None and one.size == 1 and one.flat[0] == 1


def _hides_positions(node: Node) -> bool:
    """`(1 - mask) * -10000`, as in attention."""
    if not _is_one_minus(node):
        return False
    uses = _uses(node.output, lambda user, position: user.op in _MOVING)
    scales = [user.inputs[1 - position].constant for user, position in uses if user.op == "Mul"]
    return any(scale is not None and np.abs(scale).min(initial=np.inf) >= _MASKING_SCALE for scale in scales)


def _no_dropout(source: Value) -> float | None:
    """Dropout keeps `floor(keep + uniform)`, or `uniform >= rate`; either may come as one minus the other."""
    if source.shape not in (None, ()):
        return None
    sources = [(source, False)]
    for value, is_flipped in sources:
        for user, position in _uses(value, lambda user, position: user.op in _FORWARDING):
            if _is_one_minus(user) and all(user.output is not each for each, _ in sources):
                sources.append((user.output, not is_flipped))
            elif user.op in (*traits.ADD, "GreaterEqual") and _is_noise(user.inputs[1 - position]):
                return float((user.op != "GreaterEqual") != is_flipped)
    return None


def _is_noise(value: Value) -> bool:
    """A uniform sample, perhaps scaled and shifted."""
    for op in (traits.ADD, ("Mul",)):
        value = value.node.inputs[0] if value.node.op in op else value
    return "RandomUniform" in value.node.op


def _needed_dims(source: Value) -> Dims | None:
    def keeps_shape(user: Node, position: int) -> bool:
        others = [value for index, value in enumerate(user.inputs) if index != position]
        is_alone = all(value.shape == () for value in others)
        return user.op in _FORWARDING or (user.op in traits.ELEMENTWISE and is_alone)

    def keeps_truth(user: Node, position: int) -> bool:
        return user.op in _FORWARDING or user.op in ("LogicalAnd", "LogicalNot", "LogicalOr", "Squeeze")

    for user, position in _uses(source, keeps_truth):
        if (user.op in IF | CASE and position == 0) or (user.op == "Switch" and position == 1):
            return ()
    for user, position in _uses(source, keeps_shape):
        if user.op in DECODERS and user.op != "DecodeBase64" and position == 0:
            return (None,) if user.op.startswith("ParseExample") else ()
    return next(filter(None, (_operand_dims(*use) for use in _uses(source, keeps_shape))), None)


def _operand_dims(user: Node, position: int) -> Dims | None:
    """The shape that an op needs for one operand, given the other."""
    if len(user.inputs) != 2:
        return None
    other = user.inputs[1 - position]
    if user.op in traits.ELEMENTWISE and other.shape:
        # A size of 1 broadcasts, so it demands nothing.
        return tuple(size if isinstance(size, int) and size != 1 else None for size in other.shape)
    if position != 0:
        return None
    if user.op in traits.MATRIX_PRODUCT:
        names = ("transpose_a", "transpose_b") if user.op == "MatMul" else ("adj_x", "adj_y")
        depth = _size(other.shape, -1 if user.attr(names[1]) else -2)
        return (depth, None) if user.attr(names[0]) else (None, depth)
    if user.op in traits.CONVOLUTION:
        spatial, channels = (None,) * (3 if user.op == "Conv3D" else 2), _size(other.shape, -2)
        is_first = user.attr("data_format").startswith("NC")
        return (None, channels, *spatial) if is_first else (None, *spatial, channels)
    target = other.constant if user.op == "Reshape" and user.inputs[0].rank in (None, 2) else None
    if target is not None and target.size > 2 and target[0] == -1:
        return None, int(target[1:].prod())
    return None
