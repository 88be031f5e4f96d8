"""The rules of `block-faulty-fusions` for Grappler's arithmetic optimizer, constant folder and shapes."""

import itertools
from collections.abc import Callable

from passes.core._barriers import hide_shape, is_barrier, separate
from passes.core._call_sites import arguments_of, functions_run_by
from passes.ir import Array, Node, Value
from passes.ir.semantics import ARG, CASE, ENTER, IF, SWITCH, WHILE
from passes.manager import Builder, Const, Op, Outcome, rule
from passes.ops import traits

_SUMS = (*traits.ADD, "AddN")
_SCALING = ("Mul", "Neg", "RealDiv")
_MOST_TERMS = 16
_EXTREMA = (
    "ArgMax|ArgMin|FractionalMaxPool|Max|MaxPool|MaxPool3D|MaxPoolV2|MaxPoolWithArgmax|Min|"
    "SegmentMax|SegmentMin|UnsortedSegmentMax|UnsortedSegmentMin"
)
_MONOTONIC = (
    "Acos|Acosh|Asin|Asinh|Atan|Atanh|Ceil|Elu|Erf|Erfc|Exp|Expm1|Floor|Log|Log1p|Neg|Relu|Relu6|Rint|Rsqrt|"
    "Selu|Sigmoid|Sign|Sinh|Softplus|Softsign|Sqrt|Tanh"
)


def _terms(node: Node, operand: Value) -> list[Value]:
    """What the operand of a sum adds up. Grappler flattens the sums that nothing else reads."""
    terms, pending = list[Value](), [(node, operand)]
    while pending and len(terms) < _MOST_TERMS:
        reader, value = pending.pop()
        if value.node.op in _SUMS and all(user is reader for user in value.users):
            pending += [(value.node, each) for each in value.node.inputs]
        else:
            terms.append(value)
    return terms


def _block_doubling(node: Node, switched: Callable[[Value], Value | None]) -> bool:
    """`switched` gives what a term has passed through a Switch, if anything."""
    later, repeating = set[Value](), list[Value]()
    for operand in reversed(node.inputs):
        sources = set(filter(None, map(switched, _terms(node, operand))))
        if not later.isdisjoint(sources):
            repeating.append(operand)
        later |= sources
    for each in reversed(repeating):
        separate(node, each)
    return bool(repeating)


@rule(_SUMS)
def block_doubling_after_switch(build: Builder) -> Outcome:
    """Grappler makes `2 * x` of `x + x`, with a 2 that is live on the Switch's first side only."""
    return _block_doubling(build.node, lambda x: x if x.node.op in SWITCH and x.index > 0 else None)


@rule(IF | CASE | WHILE)
def block_doubling_in_branch(build: Builder) -> Outcome:
    """Each operand becomes a Switch once TensorFlow inlines the branches, or a loop's body."""
    found, is_loop = [], build.node.op in WHILE
    for function in (functions_run_by(build.node) or ())[: 1 if is_loop else None]:
        # A loop's variables differ even if they start alike.
        operands = dict(zip(function.arguments, function.arguments if is_loop else arguments_of(build.node)))
        found += [_block_doubling(node, operands.get) for node in function.find(*_SUMS)]
    return any(found)


@rule("Maximum")
def block_summed_leaky_relu(build: Builder) -> Outcome:
    """Grappler makes `2 * x` of `x + x`, and then takes `max(2 * x, x)` for a LeakyRelu."""
    for total, x in itertools.permutations(build.node.inputs):
        if total.node.op in (*_SUMS, "Sub") and x.dtype.is_floating:
            terms = [term for operand in total.node.inputs for term in _terms(total.node, operand)]
            if all(term is x or (term.node.op in _SCALING and x in term.node.inputs) for term in terms):
                return separate(build.node, total)
    return None


@rule(Op(_EXTREMA, Op(_MONOTONIC, "x", name="monotonic", single_use=True), ...))
def block_monotonic_swap(build: Builder, x: Value, monotonic: Node) -> Outcome:
    """Grappler moves a maximum before a monotonic op, and then reads the first output of that op's input."""
    return separate(monotonic, x) if x.index > 0 else None


@rule(Op("Select|SelectV2", Const(), "_", "_"))
def block_constant_selection(build: Builder) -> Outcome:
    """Grappler turns the operand that is not chosen into a control edge, which a Switch cannot carry."""
    switched = [each for each in build.node.inputs if each.node.op in SWITCH]
    return separate(build.node, switched[0]) if switched else None


@rule(Op(traits.ADD, Op("BiasAdd", "_", Const("bias"), name="biased", single_use=True), Const("added")))
def block_widened_bias(build: Builder, biased: Node, bias: Array, added: Array) -> Outcome:
    """Grappler moves the bias after the sum, although that has broadcast its one channel to several."""
    return separate(build.node, biased.output) if bias.size == 1 < (added.shape or (1,))[-1] else None


@rule(Op("Slice|StridedSlice", Op("Pack", ..., name="stack"), ...))
def block_slicing_out_an_invariant(build: Builder, stack: Node) -> Outcome:
    """Grappler reads the part itself. A loop then never ends, if that is a variable's next value."""
    has_invariant = any(each.node.op in ENTER for each in stack.inputs)
    return separate(build.node, stack.output) if has_invariant else None


@rule(Op("Pack", "x", "x", ...))
def block_stacked_copies(build: Builder, x: Value) -> Outcome:
    """Grappler makes a Tile of them, which reads the first output of their node."""
    is_repeated = all(each is x for each in build.node.inputs)
    # An argument of a branch or a loop becomes either output of a Switch.
    may_be_later_output = x.index > 0 or x.node.op == ARG
    return separate(build.node, x) if is_repeated and may_be_later_output else None


@rule(Op("BatchToSpaceND|SpaceToBatchND", "_", Const("block"), "margins"))
def block_equated_sides(build: Builder, block: Array, margins: Value) -> Outcome:
    """With computed margins, TensorFlow infers that height and width are one size.

    That goes wrong once it learns either, which takes a tensor with only some of them known.
    """
    node = build.node
    exempt = ("Shape", *(traits.CONVOLUTION if node.op == "SpaceToBatchND" else ()))
    readers = [each for each in node.output.users if each.op not in exempt and not is_barrier(each)]
    if margins.constant is not None or block.size < 2 or not readers:
        return None
    shapes = (value.shape or () for each in node.graph for value in each.outputs)
    sides = (shape[1 : 1 + block.size] for shape in shapes if len(shape) > 1 + block.size)
    is_at_risk = any(len({isinstance(size, int) for size in each}) > 1 for each in sides)
    return hide_shape(node.output, readers) if is_at_risk else None


RULES = (
    block_doubling_after_switch,
    block_doubling_in_branch,
    block_summed_leaky_relu,
    block_monotonic_swap,
    block_constant_selection,
    block_widened_bias,
    block_slicing_out_an_invariant,
    block_stacked_copies,
    block_equated_sides,
)
