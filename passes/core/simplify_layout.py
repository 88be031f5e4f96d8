"""Cancel, merge and move transposes."""

from passes.core._algebra.facts import permutation, transpose
from passes.core._algebra.linear import transposing_attrs
from passes.core._algebra.sinking import sink_transposes
from passes.ir import Model, Node, Value
from passes.manager import Builder, Context, Declined, Op, Outcome, apply_rules, register_pass, rule
from passes.ops import traits


@rule(Op("Transpose", Op("Transpose", "x", "_", name="first"), "_"))
def merge_transposes(build: Builder, x: Value, first: Node) -> Outcome:
    inner, outer = permutation(first.output), permutation(build.node.output)
    if inner is None or outer is None or len(inner) != len(outer):
        return Declined("the orders are not constant permutations of one rank")
    return transpose(build, x, [inner[axis] for axis in outer])


@rule(Op("Transpose", "x", "_"))
def drop_identity_transpose(build: Builder, x: Value) -> Outcome:
    order = permutation(build.node.output)
    if order is None or x.shape is None:
        return None
    return (
        x if all(old == new or x.shape[old] == x.shape[new] == 1 for new, old in enumerate(order)) else None
    )


@rule(traits.MATRIX_PRODUCT)
def transpose_inside_product(build: Builder) -> Outcome:
    node = build.node
    for position, flag in enumerate(transposing_attrs(node)):
        operand = node.inputs[position]
        if (order := permutation(operand)) is None or not operand.dtype.is_floating:
            continue
        source, rank = operand.node.inputs[0], len(order)
        if source.rank == rank and order == (*range(rank - 2), rank - 1, rank - 2):
            inputs = [source if index == position else each for index, each in enumerate(node.inputs)]
            return build.like(node, *inputs, **{flag: not node.attr(flag)})
    return None


CANCELLING_RULES = (drop_identity_transpose, merge_transposes, transpose_inside_product)


@register_pass("simplify-layout")
def simplify_layout(model: Model, context: Context) -> None:
    """Cancel and merge transposes, and hand them to matrix products.

    Transposes move through elementwise ops, biases, pads and concatenations where that leaves fewer of
    them. Elements are only rearranged. A product that reads a transposed operand sums the same terms,
    in the order that its kernel chooses.

    Example: `Transpose(Relu(Transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1])` becomes `Relu(x)`.
    """
    # A region is judged once, so the transposes around it must have merged by then.
    apply_rules(model, CANCELLING_RULES, context, pure_only=True)
    sink = sink_transposes.bind(movable=traits.EXACT_ELEMENTWISE, rejected=set())
    apply_rules(model, [*CANCELLING_RULES, sink], context, pure_only=True)
