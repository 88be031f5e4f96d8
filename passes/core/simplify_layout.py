"""Cancel and merge ops that only rearrange elements."""

import numpy as np

from passes.ir import Array, Model, Value
from passes.manager import Builder, Const, Context, Declined, Op, Outcome, apply_rules, register_pass, rule


def _is_permutation(order: Array) -> bool:
    return order.ndim == 1 and np.array_equal(np.sort(order), np.arange(order.size))


@rule(Op("Transpose", Op("Transpose", "x", Const("inner")), Const("outer")))
def merge_transposes(build: Builder, x: Value, inner: Array, outer: Array) -> Outcome:
    if not (_is_permutation(inner) and _is_permutation(outer) and inner.size == outer.size):
        return Declined("the orders are not plain permutations of one rank")
    return build.op("Transpose", x, build.constant(inner[outer]))


@rule(Op("Transpose", "x", Const("order")))
def drop_identity_transpose(build: Builder, x: Value, order: Array) -> Outcome:
    return x if x.rank is not None and np.array_equal(order, np.arange(x.rank)) else None


@register_pass("simplify-layout")
def simplify_layout(model: Model, context: Context) -> None:
    """Cancel and merge ops that only rearrange elements."""
    apply_rules(model, [drop_identity_transpose, merge_transposes], context)
