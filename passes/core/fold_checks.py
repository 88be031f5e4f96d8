"""Delete the checks that hold for every input."""

import operator
from collections.abc import Callable

import numpy as np

from passes.core._algebra.facts import uniform
from passes.core._failures import drops_an_error, keeping_errors
from passes.ir import Dim, Model, Symbolic, Value, is_pure
from passes.ir.shape import static
from passes.manager import Builder, Context, Declined, Op, Outcome, apply_rules, register_pass, rule

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
}


def _compare(op: str, a: Dim | None, b: Dim | None) -> bool | None:
    """The outcome, if it is the same for all unknown sizes."""
    if a is None or b is None:
        return None
    if a == b:
        return _COMPARISONS[op](0, 0)
    if isinstance(a, Symbolic) and isinstance(b, Symbolic):
        return None
    # An unknown size is 0, or more than the other operand, or that operand if it is not negative.
    number = b if isinstance(b, int) else a
    assert isinstance(number, int)
    sizes = (0, max(number, 0), float("inf"))
    outcomes = {_COMPARISONS[op](*(size if isinstance(x, Symbolic) else x for x in (a, b))) for size in sizes}
    return outcomes.pop() if len(outcomes) == 1 else None


@keeping_errors
@rule(Op(_COMPARISONS, "a", "b"))
def compare_sizes(build: Builder, a: Value, b: Value) -> Outcome:
    node, shape = build.node, static(build.node.output.shape)
    if a.elements is None or b.elements is None or shape is None or not is_pure(node):
        return None
    pairs = np.broadcast(*(np.array(value.elements, object) for value in (a, b)))
    outcomes = [_compare(node.op, *pair) for pair in pairs]
    return None if None in outcomes else build.constant(np.array(outcomes, bool).reshape(shape))


@rule(Op("Assert", "condition", ...))
def drop_true_assert(build: Builder, condition: Value) -> Outcome:
    node = build.node
    if condition.shape != () or not uniform(condition) or node.is_pinned:
        return None
    if drops_an_error(node, set()):
        return Declined("an operand that can fail would no longer run")
    build.graph.bypass(node)
    return True


@rule(Op("EnsureShape", "x"))
def drop_ensured_shape(build: Builder, x: Value) -> Outcome:
    required = build.node.attr("shape").dims
    if required is not None and (x.shape is None or len(x.shape) != len(required)):
        return None
    return x if all(want in (None, size) for want, size in zip(required or (), x.shape or ())) else None


@register_pass("fold-checks")
def fold_checks(model: Model, context: Context) -> None:
    """Decide comparisons of sizes, and delete each Assert and EnsureShape that cannot fail.

    Sizes need not be known to be equal: the batch size of two tensors that come from one input is. Every
    check that some input of the declared shapes could fail stays, with its message.

    Example: `Assert(Equal(Shape(Relu(x))[0], Shape(x)[0]))` goes.
    """
    apply_rules(model, [compare_sizes, drop_true_assert, drop_ensured_shape], context)
