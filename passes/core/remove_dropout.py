"""Delete the random numbers of dropout that keeps everything."""

from collections.abc import Callable

import numpy as np

from passes.core._algebra.facts import is_private
from passes.ir import Array, DType, Model, Node, Value, is_pure
from passes.manager import Builder, Context, Outcome, apply_rules, register_pass, rule
from passes.ops import CannotEvaluate, evaluate, traits

UNIFORM = ("RandomUniform", "StatelessRandomUniform", "StatelessRandomUniformV2")
# With the other operand fixed, each of these is monotonic: equal results at both ends mean equal throughout.
_MONOTONIC = frozenset(
    {*traits.ADD, "Sub", "Mul", "Floor", "Cast", "Identity", "Less", "LessEqual", "Greater", "GreaterEqual"}
)
# TensorFlow draws a number in [1, 2) and subtracts 1, so the largest is 1 less this.
_EPSILON = {DType.FLOAT16: 2**-10, DType.BFLOAT16: 2**-7, DType.FLOAT32: 2**-23, DType.FLOAT64: 2**-52}


def constant_mask(uniform: Node, known: Callable[[Value], Array | None]) -> tuple[Node, Array] | None:
    """The first node after a uniform draw whose result is the same for any draw, with that result."""
    value = uniform.output
    if value.dtype not in _EPSILON:
        return None
    ends = np.array([0, 1 - _EPSILON[value.dtype]]).astype(value.dtype.numpy)
    while is_private(value) and (node := value.users[0]).op in _MONOTONIC and is_pure(node):
        others = [known(each) for each in node.inputs if each is not value]
        if any(each is None or each.ndim for each in others) or (
            node.op == "Cast" and not _keeps_order(node)
        ):
            return None
        try:
            [ends] = evaluate(node, [ends if (x := known(each)) is None else x for each in node.inputs])
        except CannotEvaluate:
            return None
        if ends[:1].tobytes() == ends[1:].tobytes():
            return node, ends[0]
        value = node.output
    return None


def _keeps_order(cast: Node) -> bool:
    return cast.output.dtype.is_floating


@rule(UNIFORM)
def fold_constant_mask(build: Builder) -> Outcome:
    uniform = build.node
    if (found := constant_mask(uniform, lambda value: value.constant)) is None:
        return None
    (mask, result), shape = found, uniform.inputs[0]
    # Zeros are as good a draw as any. With them in place, nothing waits for the random op.
    if not build.graph.replace(uniform, build.op("Fill", shape, build.constant(0, uniform.output.dtype))):
        return None
    beside = Builder(mask)
    build.graph.replace(mask, beside.op("Fill", shape, beside.constant(result, mask.output.dtype)))
    return True


@register_pass("remove-dropout")
def remove_dropout(model: Model, context: Context) -> None:
    """Replace a dropout mask that is the same for any random draw by a constant, and delete the draw.

    It covers `floor(keep_prob + uniform)`, `uniform >= rate` and their stateless forms. Results stay the
    same: dropout that can drop anything stays. `simplify-arithmetic` then drops the product with the mask.

    Example: with a rate of 0, `x * cast(uniform(shape(x)) >= rate)` becomes `x`.
    """
    apply_rules(model, [fold_constant_mask], context)
