"""Calls, branches, loops and assertions."""

import re
from collections.abc import Sequence

from bindings.stablehlo import Block, Operation
from passes.core._functional import add_if, add_while
from passes.ir import DType, Value
from passes.manager import Builder
from passes.stablehlo.scans import Scan, stacked
from passes.stablehlo.translate import Scope, dtype_of, lowers
from passes.stablehlo.views import View, scalar


@lowers("func.call", "composite")
def call(scope: Scope, op: Operation, *operands: View) -> Sequence[View]:
    return scope.run(scope.program.functions[op.attrs.get("callee") or op.attrs["decomposition"]], operands)


@lowers("custom_call @shape_assertion")
def shape_assertion(scope: Scope, op: Operation, condition: View, *sizes: View) -> Sequence[View]:
    if scope.program.checks_shapes and not condition.number:
        # The message names its operands as {0}, {1} and so on.
        data = [
            scalar(scope, sizes[int(part)]) if at % 2 else scope.constant(part, DType.STRING)
            for at, part in enumerate(re.split(r"\{(\d+)\}", op.attrs["error_message"]))
        ]
        inputs = [scope.local(value) for value in (scalar(scope, condition), *data)]
        scope.function.control_ret.add_control_input(scope.function.add("Assert", inputs))
    return ()


def _share_captures(*scopes: Scope) -> list[Value]:
    """End the arguments of each function with all the values that any of them reads from outside."""
    outer = list(dict.fromkeys(value for scope in scopes for value in scope.captured))
    for scope in scopes:
        arguments = [scope.local(value).node for value in outer]
        nodes = scope.function.argument_nodes
        nodes[len(nodes) - len(outer) :] = arguments
    return outer


def _typed(scope: Scope, op: Operation, values: Sequence[Value]) -> list[View]:
    return [View.of(scope.shaped(value, result.shape)) for value, result in zip(values, op.results)]


def _branch(scope: Scope, op: Operation, index: Value, blocks: Sequence[Block], first: int) -> list[View]:
    """Runs `blocks[index - first]`, or the last block for any other index."""
    if len(blocks) == 1:
        return scope.run(blocks[0])
    then, otherwise = scope.nested("then"), scope.nested("else")
    results = [
        then.written_out(then.run(blocks[0])),
        otherwise.written_out(_branch(otherwise, op, index, blocks[1:], first + 1)),
    ]
    operands = _share_captures(then, otherwise)
    for inner, values in zip((then, otherwise), results):
        inner.finish(values)
    test = scope.local(index) if index.dtype is DType.BOOL else scope.op("Equal", index, first)
    build = Builder(test.node)
    results_outside = add_if(build, test, then.function, otherwise.function, operands)
    scope.run_if_stateful(build.created[-1])
    return _typed(scope, op, results_outside)


@lowers("case", "if")
def branch(scope: Scope, op: Operation, index: View) -> Sequence[View]:
    if index.number is None:
        return _branch(scope, op, scalar(scope, index), op.regions, 0)
    taken = int(not index.number) if op.name == "if" else index.number
    return scope.run(op.regions[taken if 0 <= taken < len(op.regions) else -1])


@lowers("while")
def loop(scope: Scope, op: Operation, *initial: View) -> Sequence[View]:
    test, step = op.regions
    # The others never change, so the body reads them from outside, where more is known about them.
    carried = [at for at, (old, new) in enumerate(zip(step.arguments, step.results)) if old is not new]
    inputs = scope.written_out([initial[at] for at in carried])
    for value in inputs:
        # The loop keeps them, so the body need not read a variable to learn its sizes.
        scope.sizes(value)

    def with_carried(values: Sequence[Value]) -> list[View]:
        changed = dict(zip(carried, map(View.of, values)))
        return [changed.get(at, x) for at, x in enumerate(initial)]

    condition, body = scope.nested("condition"), scope.nested("body")
    (goes_on,) = condition.run(test, with_carried([condition.argument(value) for value in inputs]))
    following = body.run(step, with_carried([body.argument(value) for value in inputs]))
    (truth,), results = condition.written_out([goes_on]), body.written_out([following[at] for at in carried])
    tensors = list(inputs)
    lists = Scan(condition, body, inputs, results).use_lists(scope, truth)
    captured = _share_captures(condition, body)
    condition.finish([truth])
    body.finish([*results, *captured])
    build = Builder(scope.constant(0).node)
    final = list(add_while(build, condition.function, body.function, [*inputs, *captured]))
    scope.run_if_stateful(build.created[-1])
    for at, before in enumerate(tensors):
        if at in lists:
            final[at] = stacked(scope, final[at], before)
        final[at].shape = before.shape
    return with_carried(final)


@lowers("custom_call @tf.call_tf_function")
def call_tensorflow(scope: Scope, op: Operation, *operands: View) -> Sequence[View]:
    """From `jax2tf.call_tf`, with the function left in the model's library."""
    function = scope.program.tensorflow_functions[op.attrs["tf.backend_config"]["called_index"]]
    attrs = {"f": function, "Tout": [dtype_of(result) for result in op.results]}
    node = scope.function.add("StatefulPartitionedCall", scope.written_out(operands), attrs)
    scope.run_if_stateful(node)
    return _typed(scope, op, node.outputs)
