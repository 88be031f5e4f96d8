"""Replace ops on constants by their results."""

import itertools

from passes.core._folding import MAX_BYTES, MAX_GROWTH, Folder, constant_inputs
from passes.ir import DType, Model, Node
from passes.ir.shape import static
from passes.manager import Builder, Context, Declined, Outcome, apply_rules, register_pass, rule
from passes.ops import evaluate, has_kernel
from passes.ops.evaluation import is_approximate
from passes.ops.traits import PASS_THROUGH

# The sizes of their results depend on the data, but are bounded by those of their inputs.
_BOUNDED = frozenset({"DynamicPartition", "ListDiff", "Unique", "UniqueWithCounts", "Where"})
# These turn a difference in the last place of an operand into a large one.
_DISCONTINUOUS = frozenset(
    {"Ceil", "Floor", "FloorDiv", "FloorMod", "Mod", "Range", "Rint", "Round", "Sign", "TruncateMod"}
)
_READ_ONLY_SHAPES = frozenset({"Rank", "Shape", "ShapeN", "Size"})
_MAX_FOLLOWED = 32


@rule("*")
def fold_constant(build: Builder, folder: Folder) -> Outcome:
    node = build.node
    if constant_inputs(node) is None:
        return None
    if node.op == "IdentityN":
        return list(node.inputs)
    if node.op in PASS_THROUGH and not (node.is_pinned or node.control_inputs):
        return node.inputs[0]
    if not has_kernel(node.op):
        return None
    if node.op not in _BOUNDED and any(static(value.shape) is None for value in node.outputs):
        return Declined("the size of the result is unknown, or the inputs are invalid")
    if is_approximate(node) and _decides_something(node):
        return Declined("a rounding difference could change a later result by much")
    return folder.fold(build, evaluate)


def _decides_something(node: Node) -> bool:
    """Whether its result, perhaps after more arithmetic on constants, is rounded or compared."""
    chain = [node]
    for current in chain:
        for user, _ in itertools.islice(current.output.uses, _MAX_FOLLOWED):
            if not user.outputs or user.op in _READ_ONLY_SHAPES:
                continue
            if user.op in _DISCONTINUOUS or user.output.dtype.is_integer or user.output.dtype is DType.BOOL:
                return True
            if user not in chain and len(chain) < _MAX_FOLLOWED and _is_constant(user):
                chain.append(user)
    return False


def _is_constant(node: Node) -> bool:
    """Whether a short search shows that it depends on constants alone."""
    pending = [node]
    for current in pending:
        if len(pending) > _MAX_FOLLOWED or not (current.op == "Const" or has_kernel(current.op)):
            return False
        pending += [value.node for value in current.inputs[:_MAX_FOLLOWED]]
    return True


def _lacks_kernel(node: Node) -> bool:
    return bool(constant_inputs(node)) and not (has_kernel(node.op) or node.op == "IdentityN" or node.callees)


@register_pass("fold-constants")
def fold_constants(
    model: Model,
    context: Context,
    *,
    max_bytes: int = MAX_BYTES,
    max_growth: int = MAX_GROWTH,
    widen: bool = False,
) -> None:
    """Replace ops on constants by their results.

    A weight that only changes form (transposed, cast, scaled) is always folded, but into a wider type only
    with `widen` or inside an engine, so int8 and float16 weights stay small. Any other result larger than
    the constants that it frees is folded up to `max-bytes` (16 times that for one repeated value), and only
    while all constants of that size together stay under `max-growth` plus a sixteenth of the larger ones.

    Results are TensorFlow's bit for bit, except that transcendental functions and floating-point sums are
    computed in double precision and may differ in the last few places (of the terms, for a sum); those are
    left alone where the result is then rounded or compared, and so are sums that cancel or are very long.
    An op that would fail, or whose answer depends on the platform, stays. So do ops with state and ops that
    quantize weights. The report names each op that stays for want of a kernel.

    Example: `x * Transpose(w)` becomes `x * w2`, where `w2` holds the transposed weights.
    """
    folding = fold_constant.bind(folder=Folder(model, max_bytes, max_growth, widen or model.is_private))
    left: dict[str, str] = {}
    for graph in model.graphs:
        if any(map(constant_inputs, graph)):
            apply_rules(graph, [folding], context)
            left |= {node.op: node.name for node in graph if _lacks_kernel(node)}
    for op, name in left.items():
        context.note(f"{op} has constant inputs at {name!r} but no kernel; fold-with-tensorflow may fold it")
