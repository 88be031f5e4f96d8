"""The outputs of `lax.scan` as TensorLists.

A scan writes row `i` of a tensor on trip `i`. An engine would copy that tensor on every trip, whereas it
concatenates the elements of a list.
"""

from passes.core._functional import element_shape
from passes.ir import DType, ShapeAttr, Value
from passes.stablehlo.emitter import Emitter, Size, same


class Scan:
    """A loop that is being built. `inputs` and `results` are its variables, and are edited in place."""

    def __init__(self, condition: Emitter, body: Emitter, inputs: list[Value], results: list[Value]) -> None:
        self._condition, self._body, self._inputs, self._results = condition, body, inputs, results

    def use_lists(self, outer: Emitter, truth: Value) -> list[int]:
        """Returns the positions of the variables that have become lists."""
        if (counted := self._counter(truth)) is None:
            return []
        body, (counter, count) = self._body, counted
        # Indices are clamped, which changes nothing for one that stays below the count.
        clamped = body.op("Minimum", body.op("Maximum", counter, 0), body.subtract(count, 1))
        positions = [at for at in range(len(self._inputs)) if self._is_filled(at, clamped, count)]
        for user, position in list(clamped.uses):
            user.set_input(position, counter)
        for at in positions:
            sizes, row = outer.sizes(self._inputs[at])[1:], self._results[at].node.inputs[2]
            self._inputs[at] = outer.function.add(
                "TensorListReserve",
                [outer.local(outer.vector(sizes)), outer.local(outer.scalar(count))],
                {"element_dtype": row.dtype},
            ).output
            _retype(self._condition, at)
            self._results[at] = body.op(
                "TensorListSetItem", _retype(body, at), counter, body.reshape(row, sizes)
            )
        return positions

    def _counter(self, truth: Value) -> tuple[Value, Size] | None:
        """The body's argument that counts the trips from 0, and their number."""
        arguments = self._condition.function.arguments[: len(self._inputs)]
        if truth.node.op != "Less" or (tested := truth.node.inputs[0]) not in arguments:
            return None
        at = arguments.index(tested)
        counter, start = self._body.function.arguments[at], self._inputs[at].constant
        if (
            counter.dtype is not DType.INT32
            or start != 0
            or self._results[at] is not self._body.add(counter, 1)
        ):
            return None
        count = self._condition.as_size(truth.node.inputs[1])
        is_invariant = isinstance(count, int) or count.node.graph is not self._condition.function
        return (counter, count) if is_invariant else None

    def _is_filled(self, at: int, index: Value, count: Size) -> bool:
        """Whether each trip writes its own row of the variable, and nothing in the loop reads it."""
        body, write = self._body, self._results[at].node
        before = body.function.arguments[at]
        if write.op != "TensorScatterUpdate" or write.inputs[0] is not before or not before.has_one_use:
            return False
        if write.output.is_used or self._results.count(write.output) > 1 or before in self._results:
            return False
        return (
            not self._condition.function.arguments[at].is_used
            and write.inputs[1].shape == (1, 1)
            and body.element(write.inputs[1], 0) is index
            and same(body.size(before, 0), count)
        )


def _retype(emit: Emitter, at: int) -> Value:
    """Put a list in the place of an argument, which `finish` drops with what reads it."""
    items = emit.function.add_argument(DType.VARIANT, ShapeAttr(()))
    nodes = emit.function.argument_nodes
    nodes[at] = nodes.pop()
    return items


def stacked(emit: Emitter, items: Value, like: Value) -> Value:
    length, *row = like.shape or ()
    count = length if isinstance(length, int) else -1
    shape = emit.constant(element_shape(row))
    return emit.op("TensorListStack", items, shape, element_dtype=like.dtype, num_elements=count)
