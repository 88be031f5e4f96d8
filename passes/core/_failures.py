"""Which ops can raise an error, so that a rewrite does not drop one together with an operand."""

from dataclasses import replace
from typing import Any

from passes.core._algebra.facts import concat_axis, same_shape
from passes.ir import Node, Value, is_pure
from passes.ir.shape import static
from passes.manager import Builder, Declined, Outcome, Rule
from passes.ops import traits
from passes.ops.sizes import known_ints

ELEMENTWISE = traits.ELEMENTWISE - {"AddN"}
_TOTAL = frozenset(
    {"Const", "IdentityN", "OnesLike", "Rank", "Shape", "ShapeN", "Size", "StopGradient", "ZerosLike"}
)
# With constant parameters, TensorFlow checks these as it builds the graph: given the rank, or every size.
_SETTLED_BY_RANK = frozenset(
    """All Any ExpandDims Max Mean Min Pad PadV2 Prod ReverseV2 Softmax Sum Tile
    Transpose""".split()  # noqa: SIM905
)
_SETTLED_BY_SIZES = frozenset(
    """AvgPool BiasAdd BroadcastTo MaxPool Reshape Select Slice SplitV Squeeze StridedSlice
    Unpack""".split()  # noqa: SIM905
).union(traits.MATRIX_PRODUCT, traits.CONVOLUTION_2D)
# More nodes than this are not searched, and are taken to hold one that can fail.
_SEARCH_LIMIT = 256


def may_fail(node: Node) -> bool:
    """Whether some input of the model could make a pure op raise an error. True where that is not known."""
    op, inputs = node.op, node.inputs
    if op in _TOTAL or (node.outputs and all(map(_is_known, node.outputs))):
        return False
    if op in ELEMENTWISE:
        is_partial = op in ("Pow", "Reciprocal", "RealDiv") and not node.output.dtype.is_floating
        return is_partial or not _broadcast_together(node)
    if op in ("AddN", "Pack"):
        return not same_shape(*inputs)
    if op == "ConcatV2":
        return concat_axis(node) is None
    if op == "MatrixBandPart":
        sizes, widths = (inputs[0].shape or (None,) * 2)[-2:], [known_ints(each) for each in inputs[1:]]
        return len(sizes) < 2 or not all(
            width and width[0] <= (size if isinstance(size, int) else 0) for width, size in zip(widths, sizes)
        )
    if op == "Reshape" and known_ints(inputs[1]) == (-1,):
        return False
    if op == "Fill":
        is_shape = inputs[0].node.op == "Shape" or (_is_known(inputs[0]) and node.output.shape is not None)
        return not (is_shape and inputs[1].shape == ())
    if not node.outputs or node.output.shape is None:
        return True
    if any(
        not (each.dtype.is_floating or each.tensor or known_ints(each) is not None) for each in inputs[1:]
    ):
        return True
    if op in _SETTLED_BY_RANK:
        return inputs[0].shape is None
    return op not in _SETTLED_BY_SIZES or any(static(each.shape) is None for each in inputs)


def keeping_errors(original: Rule) -> Rule:
    """The rule, made to decline where its result leaves unread an operand that can fail."""

    def function(build: Builder, **captures: Any) -> Outcome:
        outcome = original.function(build, **captures)
        if outcome is None or isinstance(outcome, bool | Declined):
            return outcome
        values = [outcome] if isinstance(outcome, Value) else outcome
        node = build.node
        kept = {new.node for old, new in zip(node.outputs, values) if new and (old.is_used or node.is_pinned)}
        return (
            Declined("an operand that can fail would no longer run")
            if drops_an_error(node, kept)
            else outcome
        )

    return replace(original, function=function)


def drops_an_error(node: Node, kept: set[Node]) -> bool:
    """Whether an op that can fail runs only for the node's sake. `Graph.replace` looks after effects."""
    gone, pending = {node}, [value.node for value in node.inputs]
    for source in pending:
        if source in gone or source in kept or source.is_pinned or source.control_users or not source.inputs:
            continue
        if any(user not in gone for value in source.outputs for user, _ in value.uses):
            continue
        if is_pure(source) and source.op != "EnsureShape":
            if len(gone) > _SEARCH_LIMIT or may_fail(source):
                return True
            gone.add(source)
            pending += [value.node for value in source.inputs]
    return False


def _is_known(value: Value) -> bool:
    """Whether inference has computed it from sizes."""
    return value.elements is not None and None not in value.elements


def _broadcast_together(node: Node) -> bool:
    shapes = [value.shape for value in node.inputs if value.shape != ()]
    if len(shapes) < 2:
        return True
    known = [shape[::-1] for shape in shapes if shape is not None]
    return len(known) == len(shapes) and all(
        len({shape[axis] for shape in known if axis < len(shape)} - {1}) < 2
        for axis in range(max(map(len, known)))
    )
