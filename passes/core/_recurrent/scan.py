"""Building a While that steps through sequences, in the form that Keras gives its recurrent layers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from passes.core._functional import add_while, element_shape, takes
from passes.ir import Array, DType, ShapeAttr, Value
from passes.manager import Builder
from passes.ops import infer_shapes


class Step(NamedTuple):
    """What the body of the loop is given."""

    build: Builder
    rows: Sequence[Value]
    states: Sequence[Value]
    weights: Sequence[Value]


class Scanned(NamedTuple):
    """The states and outputs of one step; or, for a loop, its last states and the outputs of all steps."""

    states: Sequence[Value]
    outputs: Sequence[Value]


def size_of(build: Builder, x: Value, axis: int) -> Value:
    return build.multi_op("Unpack", build.op("Shape", x), num=x.rank)[axis]


def steps_before(build: Builder, sequence: Value, lengths: Value) -> Value:
    """For each step of a time-major sequence, whether it is within each length: `[steps, lengths, 1]`."""
    steps = build.op("Range", build.constant(0), size_of(build, sequence, 0), build.constant(1))
    return build.op(
        "Less",
        build.op("Reshape", steps, build.constant([-1, 1, 1])),
        build.op("Reshape", lengths, build.constant([1, -1, 1])),
    )


def scan(
    build: Builder,
    step: Callable[[Step], Scanned],
    sequences: Sequence[Value],
    states: Sequence[Value],
    weights: Sequence[Value],
) -> Scanned:
    """Run `step` for each row of the sequences. States keep their shapes; outputs have the first state's."""
    model, name = build.graph.model, build.node.op.lower()
    lists = [build.op("TensorListFromTensor", x, build.constant(_row_shape(x))) for x in sequences]
    count = size_of(build, sequences[0], 0)
    initial = [build.constant(0), count, *states, *lists, *weights]

    body = model.add_function(f"{name}_step")
    time, limit, *arguments = takes(body, initial)
    infer_shapes(body)
    inside, given = Builder(time.node), iter(arguments)
    old_states, inner_lists, inner_weights = (
        [next(given) for _ in each] for each in (states, lists, weights)
    )
    rows = [
        inside.op("TensorListGetItem", items, time, inside.constant(_row_shape(x)), element_dtype=x.dtype)
        for items, x in zip(inner_lists, sequences)
    ]
    new_states, outputs = step(Step(inside, rows, old_states, inner_weights))
    following = [
        inside.op("AddV2", time, inside.constant(1)),
        limit,
        *new_states,
        *inner_lists,
        *inner_weights,
    ]
    like = states[0]
    for output in outputs:
        # The shape at run time lets a sequence of no steps be stacked.
        initial.append(
            build.op("TensorListReserve", build.op("Shape", like), count, element_dtype=like.dtype)
        )
        items = body.add_argument(DType.VARIANT, ShapeAttr(()))
        following.append(inside.op("TensorListSetItem", items, time, output))
    for value in following:
        body.add_result(value)

    condition = model.add_function(f"{name}_has_step")
    condition.add_result(condition.add("Less", takes(condition, initial)[:2]).output)
    final = add_while(build, condition, body, initial)
    length = (sequences[0].shape or (None,))[0]
    attrs = {"element_dtype": like.dtype, "num_elements": length if isinstance(length, int) else -1}
    stacked = [
        build.op("TensorListStack", items, build.constant(element_shape(like.shape)), **attrs)
        for items in final[len(final) - len(outputs) :]
    ]
    return Scanned(final[2 : 2 + len(states)], stacked)


def _row_shape(sequence: Value) -> Array:
    return element_shape(sequence.shape and sequence.shape[1:])
