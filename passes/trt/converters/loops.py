"""Functional While as a TensorRT loop.

A loop that counts up to a size gets a trip count, reads lists through iterators and writes them as
concatenated outputs, which is the form that TensorRT optimizes. Any other evaluates its condition on each
trip and carries its lists whole.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from passes.ir import DType, Node, Value
from passes.ops import traits
from passes.trt.converters.branches import only_if, truth
from passes.trt.converters.calls import callee
from passes.trt.converters.lists import TensorList
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import INTEGERS, Unsupported, converter, require
from passes.trt.network.translate import translate_function


@converter("While", "StatelessWhile")
def repeat(net: Net, node: Node, *initial: Operand) -> list[Operand]:
    return _Loop(net, node, initial).results()


class _Loop:
    """Loop variables are known by their positions."""

    def __init__(self, net: Net, node: Node, initial: Sequence[Operand]) -> None:
        self.net, self.initial = net, list(initial)
        self.condition, self.body = (callee(node, node.attr(name), node.inputs) for name in ("cond", "body"))
        steps = list(enumerate(zip(self.body.arguments, map(_source, self.body.results), strict=True)))
        self.invariants = {index for index, (before, after) in steps if after is before}
        self.counters = {index for index, (before, after) in steps if _adds_one(before, after)}
        self.count = self._trip_count()
        self.trip_numbers = [
            index for index in sorted(self.counters) if self.count is not None and _equals(initial[index], 0)
        ]
        self.scans = {index for index, (before, after) in steps if self._is_scan(index, before, after)}
        self.carried = [index for index, _ in steps if index not in self.invariants | self.scans]

    def _trip_count(self) -> Size | None:
        """Known before the loop if its condition is only that counters are below sizes."""
        positions = {value: index for index, value in enumerate(self.condition.arguments)}
        counts: list[Size] = []
        pending = [self.condition.results[0]]
        while pending:
            test = _source(pending.pop()).node
            if test.op == "LogicalAnd":
                pending += test.inputs
                continue
            if (known := test.output.constant) is not None and known.shape == () and known:
                continue
            if test.op != "Less":
                return None
            counter, bound = map(_source, test.inputs)
            if positions.get(counter) not in self.counters:
                return None
            if bound.constant is not None:
                limit = self.net.constant(bound.constant)
            elif positions.get(bound) in self.invariants:
                limit = self.initial[positions[bound]]
            else:
                return None
            ends = (limit, self.initial[positions[counter]])
            if not all(x.is_size and x.rank == 0 for x in ends):
                return None
            (last,), (first,) = (self.net.as_sizes(x, "the trip count") for x in ends)
            counts.append(last - first)
        return self.net.maximum(functools.reduce(self.net.minimum, counts), 0) if counts else None

    def _is_scan(self, index: int, before: Value, after: Value) -> bool:
        """Whether it is an empty list that only gets element i written, on trip i."""
        items, write = self.initial[index], after.node
        if not isinstance(items, TensorList) or items.stacked is not None or write.op != "TensorListSetItem":
            return False
        is_private = write.inputs[0] is before and _is_chain(self.body.results[index], before)
        is_private &= not self.condition.arguments[index].is_used
        positions = [self.body.arguments[each] for each in self.trip_numbers]
        return is_private and _source(write.inputs[1]) in positions

    def results(self) -> list[Operand]:
        net, results = self.net, self.initial
        if self.count == 0:
            return results
        self._fill_empty_lists()
        loop = net.network.definition.add_loop()
        recurrences = {index: self._recurrence(loop, index) for index in self.carried}
        current = self._variables(loop, {index: state for index, (_, state) in recurrences.items()})
        if self.count is None:
            limit = is_entered = self._goes_on(current)
        else:
            limit = self._count_tensor(self.count)
            is_entered = limit > 0
        kind = "WHILE" if self.count is None else "COUNT"
        net.named(loop.add_trip_limit(net.tensor(limit), getattr(net.trt.TripLimit, kind)))
        with only_if(net, is_entered):
            following = translate_function(net, self.body, current)

        for index, (layer, state) in recurrences.items():
            value = net.cast(_tensor_of(following[index]), state.dtype)
            is_steady = value.rank == state.rank and all(
                before in (None, after) for before, after in zip(state.shape, value.shape)
            )
            require(is_steady, "a loop variable may change its shape")
            layer.set_input(1, net.tensor(value, state.layout))
        for index, (_, state) in recurrences.items():
            last = net.named(loop.add_loop_output(net.held(state), net.trt.LoopOutput.LAST_VALUE, 0))
            results[index] = _with_tensor(results[index], net.result(last, state.layout))
        for index in sorted(self.scans):
            results[index] = self._concatenated(loop, limit, results[index], following[index])
        return results

    def _goes_on(self, variables: Sequence[Operand]) -> Operand:
        """The loop's condition, which is false wherever TensorFlow would not reach the loop.

        TensorRT moves a loop out of a branch or an outer loop if it reads nothing computed there. It then
        runs although that branch is not taken, and might never end.
        """
        holds = truth(self.net, translate_function(self.net, self.condition, variables)[0])
        unsure = [each for each in self.net.path_conditions if each.array is None or not each.array]
        return functools.reduce(operator.and_, unsure, holds)

    def _fill_empty_lists(self) -> None:
        """A carried list needs contents. A first trip, of which only shapes are used, shows theirs."""
        lists = {index: x for index in self.carried if isinstance(x := self.initial[index], TensorList)}
        empty = {index: items for index, items in lists.items() if items.stacked is None}
        if empty:
            written = translate_function(self.net, self.body, self.initial)
            for index, items in empty.items():
                self.initial[index] = items.holding(items.zeros_like(_tensor_of(written[index]), 1))

    def _recurrence(self, loop: Any, index: int) -> tuple[Any, Operand]:
        x = _tensor_of(self.initial[index])
        # State builds up over the trips, so it stays in float32 whatever the precision.
        is_narrowed = x.is_floating and self.body.arguments[index].dtype in (DType.FLOAT32, DType.VARIANT)
        x = self.net.cast(x, np.float32) if is_narrowed else x
        layer = self.net.named(loop.add_recurrence(self.net.held(x)))
        return layer, self.net.result(layer, x.layout)

    def _variables(self, loop: Any, states: dict[int, Operand]) -> list[Operand]:
        """What the body is given on a trip."""
        variables = []
        for index, x in enumerate(self.initial):
            if index in states:
                x = _with_tensor(x, states[index])
            elif index in self.scans:
                x = TensorList(self.net, 1)
            elif isinstance(x, TensorList) and x.stacked is not None:
                x = items = x.holding(x.stacked)
                items.loop, items.trip_numbers = loop, [states[each] for each in self.trip_numbers]
            variables.append(x)
        return variables

    def _count_tensor(self, count: Size) -> Operand:
        return self.net.cast(self.net.reshape(self.net.vector([count]), []), np.int32)

    def _concatenated(self, loop: Any, count: Operand, items: Any, written: Operand) -> Operand:
        net = self.net
        element = net.tensor(net.squeeze(_tensor_of(written), [0]))
        layer = net.named(loop.add_loop_output(element, net.trt.LoopOutput.CONCATENATE, 0))
        layer.set_input(1, net.tensor(count))
        stacked = net.result(layer)
        if isinstance(self.count, int) and isinstance(items.length, int):
            require(self.count <= items.length, "it writes past the end of a list")
        # Elements that no trip wrote are zero.
        sizes = [items.length, *net.sizes(stacked)[1:]]
        return _with_tensor(items, net.slice(stacked, [0] * stacked.rank, sizes, mode="FILL"))


def _tensor_of(x: Operand) -> Operand:
    if not isinstance(x, TensorList):
        return x
    if x.stacked is None:
        raise Unsupported("it carries a list that stays empty")
    return x.stacked


def _with_tensor(like: Operand, tensor: Operand) -> Operand:
    return like.holding(tensor) if isinstance(like, TensorList) else tensor


def _source(value: Value) -> Value:
    while value.node.op == "Identity":
        value = value.node.inputs[0]
    return value


def _is_chain(last: Value, first: Value) -> bool:
    """Whether first inputs lead from `last` back to `first`, through values that nothing else reads."""
    while last is not first and last.has_one_use:
        last = last.node.inputs[0]
    return last.has_one_use


def _equals(x: Operand, number: int) -> bool:
    return x.array is not None and x.rank == 0 and x.array.item() == number


def _adds_one(before: Value, after: Value) -> bool:
    if before.dtype not in INTEGERS or after.node.op not in traits.ADD:
        return False
    others = [value.constant for value in map(_source, after.node.inputs) if value is not before]
    return len(others) == 1 and others[0] is not None and others[0].shape == () and others[0].item() == 1
