"""Tell functions what their variables hold."""

from collections.abc import Iterator

from passes.core._inputs import arguments_with_operands
from passes.ir import DType, Function, Model, Node, ShapeAttr
from passes.manager import Context, register_condition, register_pass
from passes.ops import infer_shapes


@register_condition("has-undeclared-variables")
def has_undeclared_variables(model: Model) -> bool:
    return any(_undeclared(model))


@register_pass("declare-variables")
def declare_variables(model: Model, context: Context) -> None:
    """Record the type and shape of the variable that every caller passes to a function's argument.

    Early releases of TensorFlow 2 did not save them. What such a function reads from a variable that
    cannot be frozen then has no known rank, and neither has anything computed from it.

    Example: the state of a stateful LSTM gets the shape `[1,128]`, so its loop can be in an engine.
    """
    for function, argument, (dtype, shape) in _undeclared(model):
        function.set_argument_handle(argument, dtype, shape)
        context.fired("declare_variable", argument.name)


def _undeclared(model: Model) -> Iterator[tuple[Function, Node, tuple[DType, ShapeAttr]]]:
    """Callers come first, so what one is told reaches the functions that it calls."""
    for argument, operands in arguments_with_operands(model):
        function = model.functions[argument.graph.name]
        if argument.output.dtype != DType.RESOURCE or function.argument_handle(argument) is not None:
            continue
        for value in operands:
            infer_shapes(value.node.graph)
        held, *others = {value.handle for value in operands}
        if held is not None and not others:
            yield function, argument, held
