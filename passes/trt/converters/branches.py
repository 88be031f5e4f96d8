"""Functional If and Case as TensorRT conditionals."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from passes.ir import FunctionRef, Node, Value
from passes.trt.converters.calls import callee
from passes.trt.converters.lists import TensorList
from passes.trt.converters.speculation import (
    can_speculate,
    computes_every_side,
    forbids_conditional,
    select_any_shape,
)
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Unsupported, converter, require
from passes.trt.network.translate import translate_function

Branch = Callable[[Sequence[Operand]], list[Operand]]


@converter("If", "StatelessIf")
def two_branches(net: Net, node: Node, condition: Operand, *operands: Operand) -> list[Operand]:
    then, otherwise = (_branch(net, node, node.attr(name)) for name in ("then_branch", "else_branch"))
    if (
        condition.array is None
        and can_speculate(node, condition)
        and not all(_is_proven(node, v) for v in node.outputs)
    ):
        is_true = truth(net, condition)
        return [select_any_shape(net, is_true, a, b) for a, b in zip(then(operands), otherwise(operands))]
    selects = computes_every_side(node, condition, operands)
    results = _either(net, truth(net, condition), then, otherwise, operands, selects=selects)
    return _of_one_shape(node, condition, results)


@converter("Case", "StatelessCase")
def numbered_branches(net: Net, node: Node, index: Operand, *operands: Operand) -> list[Operand]:
    require(index.rank == 0, "the index is not a scalar")
    # The last branch also serves every index that is out of range.
    *numbered, rest = (_branch(net, node, reference) for reference in node.attr("branches"))
    selects = computes_every_side(node, index, operands)
    for number, branch in reversed(list(enumerate(numbered))):
        is_chosen = net.equal(index, number) if index.array is None else net.constant(index.array == number)
        rest = functools.partial(_either, net, is_chosen, branch, rest, selects=selects)
    return _of_one_shape(node, index, rest(operands))


def _is_proven(node: Node, result: Value) -> bool:
    """Inference gives a size a new symbol unless all branches have it from the same inputs."""

    def symbols(value: Value) -> set[int]:
        return {each for size in value.shape or () if not isinstance(size, int) for each in size.unknowns}

    return result.shape is not None and symbols(result) <= set[int]().union(*map(symbols, node.inputs))


def _of_one_shape(node: Node, choice: Operand, results: list[Operand]) -> list[Operand]:
    for value, result in zip(node.outputs, results):
        if choice.array is None and None in result.shape:
            require(_is_proven(node, value), "its branches may give results of different shapes")
    return results


def _alike(net: Net, a: Operand, b: Operand) -> tuple[Operand, Operand]:
    require(a.shape == b.shape, "its branches give results of different shapes")
    return (a, b) if a.dtype == b.dtype else (net.cast(a, np.float32), net.cast(b, np.float32))


def _select(net: Net, condition: Operand, a: Operand, b: Operand) -> Operand:
    """Two branches may compute the same, which no pass has seen, as they are two functions."""
    if a is b or (a.is_size and condition.is_size) or not workarounds.EQUAL_CHOICES.applies:
        return net.where(condition, a, b)
    if any(size != 1 for size in a.shape):
        return net.where(net.broadcast_to(condition, net.sizes(a)), a, b)
    both = net.concat([net.reshape(x, [1]) for x in (b, a)], 0)
    return net.reshape(net.take(both, net.cast(condition, np.int32), 0), [1] * a.rank)


def truth(net: Net, condition: Operand) -> Operand:
    require(condition.rank == 0, "the condition is not a scalar")
    return condition if condition.dtype == np.bool_ else ~net.equal(condition, 0)


@contextlib.contextmanager
def only_if(net: Net, condition: Operand) -> Iterator[None]:
    """Convert a branch or a loop's body. The condition holds there, and is computed there."""
    net.path_conditions.append(condition)
    try:
        yield
    finally:
        net.path_conditions.pop()


def _branch(net: Net, node: Node, reference: FunctionRef) -> Branch:
    return functools.partial(translate_function, net, callee(node, reference, node.inputs[1:]))


def _either(
    net: Net, condition: Operand, then: Branch, otherwise: Branch, operands: Sequence[Operand], selects: bool
) -> list[Operand]:
    if condition.array is not None:
        return (then if condition.array else otherwise)(operands)
    if not selects:
        return _conditional(net, condition, then, otherwise, operands)
    return [_select(net, condition, *_alike(net, a, b)) for a, b in zip(then(operands), otherwise(operands))]


def _conditional(
    net: Net, condition: Operand, then: Branch, otherwise: Branch, operands: Sequence[Operand]
) -> list[Operand]:
    is_safe = not forbids_conditional(operands)
    require(is_safe, "it needs a conditional, which TensorRT gets wrong with unknown sizes")
    conditional = net.network.definition.add_if_conditional()
    net.named(conditional.set_condition(net.tensor(condition)))

    def as_input(x: Operand) -> Operand:
        return net.result(net.named(conditional.add_input(net.held(x))), x.layout)

    def enter(x: Operand) -> Operand:
        """Only layers that depend on a conditional's inputs are skipped when their branch is."""
        if isinstance(x, TensorList):
            return x if x.stacked is None else x.holding(enter(x.stacked))
        return x if x.is_size else as_input(x)

    def run(branch: Branch, is_taken: Operand) -> list[Operand]:
        with only_if(net, as_input(functools.reduce(operator.and_, net.path_conditions[-1:], is_taken))):
            # A layer may belong to only one branch, so each gets inputs of its own.
            return branch([enter(x) for x in operands])

    def leave(a: Operand, b: Operand) -> Operand:
        if isinstance(a, TensorList) and isinstance(b, TensorList):
            if a.stacked is None or b.stacked is None or a.length != b.length:
                raise Unsupported("its branches give lists that are empty or may differ in length")
            return a.holding(leave(a.stacked, b.stacked))
        a, b = _alike(net, a, b)
        return net.result(net.named(conditional.add_output(net.held(a), net.tensor(b, a.layout))), a.layout)

    was_in_branch, net.is_in_branch = net.is_in_branch, True
    first, second = run(then, condition), run(otherwise, ~condition)
    net.is_in_branch = was_in_branch
    return [leave(a, b) for a, b in zip(first, second, strict=True)]
