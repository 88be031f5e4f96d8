"""Taking work out of a recurrent layer's loop, whose steps cannot run side by side."""

from passes.core._functional import element_shape
from passes.ir import Function, Node, Value
from passes.manager import Builder, Outcome, register_pass, rule


def _source(value: Value) -> Value:
    while value.node.op == "Identity":
        value = value.node.inputs[0]
    return value


def _readers(value: Value) -> list[Node]:
    """Through Identity nodes."""
    readers, pending = [], list(value.users)
    while pending:
        if (node := pending.pop()).op == "Identity":
            pending += node.output.users
        else:
            readers.append(node)
    return readers


def _invariant(loop: Node, body: Function, value: Value) -> Value | None:
    """A constant of the body, or the loop's input for an argument that no step changes."""
    if (value := _source(value)).tensor is not None:
        return value
    steps = zip(body.arguments, body.results, loop.inputs)
    return next((outer for before, after, outer in steps if value is before is _source(after)), None)


def _input_product(loop: Node, body: Function, index: int) -> tuple[Node, Node] | None:
    """The read of a list's element and the MatMul of that, if the loop has no other use for the list."""
    items, condition = body.arguments[index], body.model.functions[loop.attr("cond").name]
    if _source(body.results[index]) is not items or loop.outputs[index].is_used:
        return None
    readers = sorted(_readers(items), key=lambda node: node.op)
    if [node.op for node in readers] != ["TensorListGetItem", "_Retval"] or condition.arguments[
        index
    ].is_used:
        return None
    read, users = readers[0], _readers(readers[0].output)
    if [node.op for node in users] != ["MatMul"] or _source(users[0].inputs[0]) is not read.output:
        return None
    return None if users[0].attr("transpose_a") or users[0].attr("transpose_b") else (read, users[0])


@register_pass("engine-hoist-projection")
@rule("While|StatelessWhile")
def hoist_input_projection(build: Builder) -> Outcome:
    """The product of each step's input with the weights becomes one product of all steps, before the loop.

    Example: an LSTM's `x[t] @ w` in the loop becomes `(x @ w)[t]`.
    """
    loop, model = build.node, build.graph.model
    body = model.functions.get(loop.attr("body").name)
    if body is None or len(model.callers()[body.name]) > 1:
        return None
    for index, items in enumerate(loop.inputs):
        if items.node.op != "TensorListFromTensor" or (found := _input_product(loop, body, index)) is None:
            continue
        (read, product), steps = found, items.node.inputs[0]
        kernel = _invariant(loop, body, product.inputs[1])
        if kernel is None or kernel.constant is None or len(steps.shape or ()) != 3:
            continue
        projected = build.op("BatchMatMulV2", steps, build.constant(kernel.constant))
        shape, inside = element_shape([None, kernel.constant.shape[1]]), Builder(product)
        loop.set_input(index, build.op("TensorListFromTensor", projected, build.constant(shape)))
        body.replace(product, inside.like(read, *read.inputs[:2], inside.constant(shape)))
        build.graph.remove_if_unused([items.node])
        return True
    return None
