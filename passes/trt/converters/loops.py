"""Functional While as a TensorRT loop.

A loop that counts up to a size gets a trip count and reads lists through iterators, which is the form that
TensorRT optimizes. Any other evaluates its condition on each trip, which waits for the GPU. In both, a list
that gets one element a trip is a concatenated output, and any other list is carried whole.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from passes.ir import DType, Model, Node, ShapeAttr, Value
from passes.ir.copying import copy_function
from passes.ir.traversal import before_identities
from passes.ops import infer_shapes, traits
from passes.trt.converters.branches import only_if, truth
from passes.trt.converters.calls import callee
from passes.trt.converters.lists import TensorList, grows
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import INTEGERS, Unsupported, converter, require
from passes.trt.network.translate import translate_function

_UNSTEADY = "a loop variable may change its shape"
# Stands for every unknown size. It divides by most things, and is no size that broadcasts.
_TRIAL_SIZE = 840


@converter("While", "StatelessWhile")
def repeat(net: Net, node: Node, *initial: Operand) -> list[Operand]:
    return _Loop(net, node, initial).results()


class _Loop:
    """Loop variables are known by their positions."""

    def __init__(self, net: Net, node: Node, initial: Sequence[Operand]) -> None:
        self.net, self.initial = net, list(initial)
        self.condition, self.body = (callee(node, node.attr(name), node.inputs) for name in ("cond", "body"))
        steps = list(
            enumerate(zip(self.body.arguments, map(before_identities, self.body.results), strict=True))
        )
        self.invariants = {index for index, (before, after) in steps if after is before}
        self.counters = {index for index, (before, after) in steps if _adds_one(before, after)}
        bounds = self._bounds()
        self.count = self._trip_count(bounds)
        self.trip_numbers = [index for index in sorted(self.counters) if _equals(initial[index], 0)]
        self.scans = {index for index, (before, after) in steps if self._is_scan(index, before, after)}
        # Where data says how far a list is filled, as in dynamic_rnn with sequence_length, the loop makes a
        # trip for every element, and the spare ones change nothing. That is far faster than waiting.
        self.idles = bool(bounds and self.count is None and self.scans)
        self.idles &= not any(node.callees for node in self.body)
        if self.idles:
            self.count = functools.reduce(net.minimum, map(self._length, sorted(self.scans)))
        self.carried = [index for index, _ in steps if index not in self.invariants | self.scans]

    def _bounds(self) -> list[tuple[Operand, Operand]]:
        """Where each counter starts and ends, if the condition is only that counters are below invariants."""
        positions = {value: index for index, value in enumerate(self.condition.arguments)}
        bounds = []
        pending = [self.condition.results[0]]
        while pending:
            test = before_identities(pending.pop()).node
            if test.op == "LogicalAnd":
                pending += test.inputs
                continue
            if (known := test.output.constant) is not None and known.shape == () and known:
                continue
            if test.op != "Less":
                return []
            counter, bound = map(before_identities, test.inputs)
            if positions.get(counter) not in self.counters:
                return []
            if bound.constant is not None:
                limit = self.net.constant(bound.constant)
            elif positions.get(bound) in self.invariants:
                limit = self.initial[positions[bound]]
            else:
                return []
            bounds.append((self.initial[positions[counter]], limit))
        return bounds

    def _trip_count(self, bounds: Sequence[tuple[Operand, Operand]]) -> Size | None:
        """Known before the loop if all its bounds follow from shapes."""
        net = self.net
        if not bounds or not all(x.is_size and x.rank == 0 for ends in bounds for x in ends):
            return None
        sizes = [[net.as_sizes(x, "the trip count")[0] for x in ends] for ends in bounds]
        return net.maximum(functools.reduce(net.minimum, (last - first for first, last in sizes)), 0)

    def _is_scan(self, index: int, before: Value, after: Value) -> bool:
        """Whether it is an empty list that only gets element i written, on trip i."""
        items, write = self.initial[index], after.node
        if not isinstance(items, TensorList) or items.stacked is not None or write.op != "TensorListSetItem":
            return False
        if self.count is None and grows(write):
            return False
        is_private = write.inputs[0] is before and _is_chain(self.body.results[index], before)
        is_private &= not self.condition.arguments[index].is_used
        positions = [self.body.arguments[each] for each in self.trip_numbers]
        return is_private and before_identities(write.inputs[1]) in positions

    def results(self) -> list[Operand]:
        net, results = self.net, self.initial
        if self.count == 0:
            return results
        require(not self._resizes_a_variable(), _UNSTEADY)
        # A trial does not know the shapes that the engine will be built for.
        is_safe = net.is_trial or not (workarounds.SLIDING_VARIABLE.applies and self._extends_unknown_size())
        require(is_safe, "it concatenates a loop variable along an axis of unknown size")
        self._fill_empty_lists()
        loop = net.network.definition.add_loop()
        recurrences = {index: self._recurrence(loop, index) for index in self.carried}
        states = {index: self._restored(index, state) for index, (_, state) in recurrences.items()}
        current = self._variables(loop, states)
        if self.count is None:
            limit = is_entered = self._goes_on(current)
        else:
            limit = self._scalar(self.count)
            counter = current[min(self.counters)]
            is_entered = counter < np.iinfo(counter.dtype).max
        kind = "WHILE" if self.count is None else "COUNT"
        net.named(loop.add_trip_limit(net.tensor(limit), getattr(net.trt.TripLimit, kind)))
        with only_if(net, is_entered):
            following = translate_function(net, self.body, current)

        is_due = truth(net, translate_function(net, self.condition, current)[0]) if self.idles else None
        for index, (layer, state) in recurrences.items():
            value = net.cast(_tensor_of(following[index]), state.dtype)
            is_steady = value.rank == state.rank and all(
                before in (None, after) for before, after in zip(state.shape, value.shape)
            )
            require(is_steady, _UNSTEADY)
            value = value if is_due is None else net.where(is_due, value, state)
            layer.set_input(1, net.tensor(value, state.layout))
        for index, (_, state) in recurrences.items():
            last = net.named(loop.add_loop_output(net.held(state), net.trt.LoopOutput.LAST_VALUE, 0))
            final = self._restored(index, net.result(last, state.layout))
            results[index] = _with_tensor(results[index], final)
        for index in sorted(self.scans):
            results[index] = self._concatenated(loop, index, following[index], results[self.trip_numbers[0]])
        return results

    def _goes_on(self, variables: Sequence[Operand]) -> Operand:
        """The condition, but false at the end of a list, past which TensorFlow would refuse to write."""
        net = self.net
        holds = truth(net, translate_function(net, self.condition, variables)[0])
        for length in dict.fromkeys(map(self._length, sorted(self.scans))):
            trip = variables[self.trip_numbers[0]]
            holds &= trip < net.cast(self._scalar(length), trip.dtype)
        return holds

    def _resizes_a_variable(self) -> bool:
        """Whether a size that is unknown until run time keeps changing, like the length of a decoder's text.

        TensorRT builds as if none did, and inference seldom proves it. So infer two trips from made-up
        sizes: the first may only correct those that depend on others.
        """
        tensors = {index: x for index, x in enumerate(self.initial) if not isinstance(x, TensorList)}
        if all(None not in x.shape for index, x in tensors.items() if index in self.carried):
            return False
        scratch, model = Model(), self.body.model
        for name in model.reachable_functions([self.body.name]):
            if name in model.functions:
                copy_function(model.functions[name], scratch)
        body = scratch.functions[self.body.name]
        shapes = {
            at: [_TRIAL_SIZE if size is None else size for size in x.shape] for at, x in tensors.items()
        }
        for _ in range(2):
            for index, shape in shapes.items():
                body.set_argument_shape(body.argument_nodes[index], ShapeAttr.of(shape))
            infer_shapes(body)
            before, results = shapes, [value.shape or () for value in body.results]
            shapes = {
                index: [new if isinstance(new, int) else old for old, new in zip(shape, results[index])]
                if len(results[index]) == len(shape)
                else shape
                for index, shape in before.items()
            }
            if shapes == before:
                return False
        return True

    def _extends_unknown_size(self) -> bool:
        """Whether the body concatenates along an axis that has an unknown size of a carried variable."""
        infer_shapes(self.body)
        unknown = {
            size
            for index in self.carried
            for size, given in zip(self.body.arguments[index].shape or (), self.initial[index].shape)
            if given is None and not isinstance(size, int)
        }
        return any(
            part.shape and part.shape[axis.item()] in unknown
            for node in self.body.find("ConcatV2")
            if (axis := node.inputs[-1].constant) is not None
            for part in node.inputs[:-1]
        )

    def _fill_empty_lists(self) -> None:
        """A carried list needs contents. A first trip, of which only shapes are used, shows theirs."""
        lists = {index: x for index in self.carried if isinstance(x := self.initial[index], TensorList)}
        empty = {index: items for index, items in lists.items() if items.stacked is None}
        if empty:
            written = translate_function(self.net, self.body, self.initial)
            for index, items in empty.items():
                self.initial[index] = items.holding(items.zeros_like(_tensor_of(written[index])))

    def _recurrence(self, loop: Any, index: int) -> tuple[Any, Operand]:
        x = _tensor_of(self.initial[index])
        # State builds up over the trips, so it stays in float32 whatever the precision.
        is_narrowed = x.is_floating and self.body.arguments[index].dtype in (DType.FLOAT32, DType.VARIANT)
        x = self.net.cast(x, np.float32) if is_narrowed else x
        x = self._safe_start(x)
        # TensorRT moves a loop out of a branch or an outer loop unless it starts from a value of theirs.
        # There it runs although TensorFlow would not, perhaps for ever, or else it fails to build.
        for condition in self.net.path_conditions[-1:]:
            x = self.net.where(condition, x, 0)
        layer = self.net.named(loop.add_recurrence(self.net.held(x)))
        return layer, self.net.result(layer, x.layout)

    def _safe_start(self, x: Operand) -> Operand:
        net, dtype = self.net, x.dtype
        if dtype == np.bool_ and workarounds.BOOLEAN_VARIABLE.applies:
            dtype = np.dtype(np.int32)
        if (
            x.array is None
            and x.rank
            and net.held(x) in net.reshaped
            and workarounds.RESHAPED_VARIABLE.applies
        ):
            x = net.copied(net.cast(x, np.int32) if x.dtype == np.bool_ else x, x.layout[0])
        return x > 0 if dtype == np.bool_ and x.dtype != dtype else net.cast(x, dtype)

    def _restored(self, index: int, state: Operand) -> Operand:
        """A boolean again, if it is carried as an integer."""
        was_boolean = _tensor_of(self.initial[index]).dtype == np.bool_
        return state > 0 if was_boolean and state.dtype != np.bool_ else state

    def _variables(self, loop: Any, states: dict[int, Operand]) -> list[Operand]:
        """What the body is given on a trip."""
        variables = []
        for index, x in enumerate(self.initial):
            if index in states:
                x = _with_tensor(x, states[index])
            elif index in self.scans:
                x = row = TensorList(self.net, 1)
                row.is_row = True
            elif isinstance(x, TensorList) and x.stacked is not None and self.count is not None:
                x = items = x.holding(x.stacked)
                # An iterator must have a row for every trip.
                items.rows = x.resized(self.count).stacked if self.idles else x.stacked
                items.loop, items.trip_numbers = loop, [states[each] for each in self.trip_numbers]
            variables.append(x)
        return variables

    def _scalar(self, count: Size) -> Operand:
        return self.net.cast(self.net.reshape(self.net.vector([count]), []), np.int32)

    def _concatenated(self, loop: Any, index: int, written: Operand, trips: Operand) -> Operand:
        net, length = self.net, self._length(index)
        capacity = length if self.count is None else self.count
        element = net.tensor(net.squeeze(_tensor_of(written), [0]))
        layer = net.named(loop.add_loop_output(element, net.trt.LoopOutput.CONCATENATE, 0))
        layer.set_input(1, net.tensor(self._scalar(capacity)))
        stacked = net.result(layer)
        if self.count is None or self.idles:
            # The later rows are undefined, or come from idle trips.
            is_written = net.expand_dims(net.iota(capacity, trips.dtype) < trips, range(1, stacked.rank))
            stacked = net.where(is_written, stacked, 0)
        elif grows(before_identities(self.body.results[index]).node):
            length = net.maximum(length, self.count)
        if isinstance(capacity, int) and isinstance(length, int):
            require(capacity <= length, "it writes past the end of a list")
        return TensorList(net, capacity, stacked).resized(length)

    def _length(self, index: int) -> Size:
        return cast(TensorList, self.initial[index]).length


def _tensor_of(x: Operand) -> Operand:
    if not isinstance(x, TensorList):
        return x
    if x.stacked is None:
        raise Unsupported("it carries a list that stays empty")
    return x.stacked


def _with_tensor(like: Operand, tensor: Operand) -> Operand:
    return like.holding(tensor) if isinstance(like, TensorList) else tensor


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
    others = [value.constant for value in map(before_identities, after.node.inputs) if value is not before]
    return len(others) == 1 and others[0] is not None and others[0].shape == () and others[0].item() == 1
