"""Fix the shapes of inputs."""

import re
from collections.abc import Mapping, Sequence

from passes.core._inputs import arguments_with_operands, origin_in, paired
from passes.formats.meta_graph.input_shapes import FIXED_SHAPE_ATTR
from passes.formats.model.interface import inputs_named
from passes.ir import Function, GraphpassError, Model, Node, ShapeAttr, Value
from passes.ir.node import FED
from passes.ir.shape import format_shape
from passes.manager import register_pass
from passes.ops import infer_shapes
from passes.ops.inference import infer_node

_SHAPE = re.compile(r"([0-9]{1,18}|\?)(x([0-9]{1,18}|\?))*")


@register_pass("set-shapes")
def set_shapes(model: Model, *, inputs: tuple[str, ...], shapes: tuple[str, ...]) -> None:
    """Fix the shapes of inputs, so that later passes can fold what depends on them.

    `inputs` are signature keys or fed tensors, and `shapes` has one entry for each: sizes joined by `x`,
    with `?` for one that stays as it is, or `scalar`. Results stay the same for inputs of those shapes.
    The shapes also reach the functions that the inputs are passed to.

    Example: `set-shapes{inputs=[image],shapes=[1x224x224x3]},default`.
    """
    fix_input_shapes(model, paired(inputs, [_parse(text) for text in shapes], "shapes"))


def fix_input_shapes(model: Model, shapes: Mapping[str, Sequence[int | None]]) -> None:
    """Narrow inputs, named by signature key or tensor, to the given sizes; None leaves a size as it is.

    An input of unknown rank gets their rank. A saved model declares the new shapes, and refuses others.
    Raises GraphpassError, changing nothing, if a shape contradicts the one that the model declares.
    """
    infer_shapes(model.graph)
    fixed: dict[Value, ShapeAttr] = {}
    for name, sizes in shapes.items():
        for value in inputs_named(model, name):
            fixed[value] = _checked(name, value, fixed.get(value) or ShapeAttr.of(value.shape), sizes)
    for value, shape in fixed.items():
        _declare(value.node, shape)
    graph = model.graph
    graph.set_interface(graph.inputs, graph.outputs, graph.targets)

    for argument, operands in arguments_with_operands(model):
        is_input = all(origin_in(fixed, value) for value in operands)
        # Others call an endpoint too, so it may be told only what the user has promised.
        if is_input or argument.graph.name not in model.endpoints:
            shape = _narrow_argument(argument, operands)
            if is_input:
                fixed[argument.output] = shape


def _parse(text: str) -> list[int | None]:
    if text == "scalar":
        return []
    if not _SHAPE.fullmatch(text):
        raise GraphpassError(f"{text!r} is not a shape such as 1x224x224x3, ?x128 or scalar")
    return [None if size == "?" else int(size) for size in text.split("x")]


def _both(first: ShapeAttr, second: ShapeAttr) -> ShapeAttr | None:
    """All that two descriptions of one tensor say, or None if they disagree."""
    if first.dims is None or second.dims is None:
        return second if first.dims is None else first
    pairs = list(zip(first.dims, second.dims))
    if len(first.dims) != len(second.dims) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        return None
    return ShapeAttr(tuple(b if a is None else a for a, b in pairs))


def _checked(name: str, value: Value, declared: ShapeAttr, sizes: Sequence[int | None]) -> ShapeAttr:
    node, wanted = value.node, ShapeAttr.of(sizes)
    if node.op == FED and len(node.outputs) > 1:
        raise GraphpassError(f"input {name!r} is one of several outputs of a node; cut there with 'extract'")
    if (shape := _both(declared, wanted)) is None:
        raise GraphpassError(
            f"input {name!r} has the shape {format_shape(declared.dims)}, not {format_shape(wanted.dims)}"
        )
    return shape


def _declare(node: Node, shape: ShapeAttr) -> None:
    # A default, or whatever else computed the input, goes unless it has that shape too.
    default = ShapeAttr.of(node.inputs[0].shape) if node.op == "PlaceholderWithDefault" else None
    if node.op == FED or (default is not None and _both(default, shape) != default):
        node.graph.rewrite(node, "Placeholder", (), {"dtype": node.output.dtype})
        for source in list(node.control_inputs):
            node.remove_control_input(source)
    node.set_attr("shape", shape)
    if "_output_shapes" in node.attrs:
        node.set_attr("_output_shapes", (shape,))


def _narrow_argument(argument: Node, operands: list[Value]) -> ShapeAttr:
    function = argument.graph
    assert isinstance(function, Function)
    infer_node(argument)
    for value in operands:
        infer_shapes(value.node.graph)
    declared = ShapeAttr.of(argument.output.shape)
    passed = [ShapeAttr.of(value.shape).dims for value in operands]
    known = [dims for dims in passed if dims is not None and len(dims) == len(passed[0] or ())]
    if len(known) < len(passed) or not argument.output.dtype.has_numpy:
        return declared
    common = ShapeAttr(tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known)))
    shape = _both(declared, common) or declared
    if shape != declared:
        function.set_argument_shape(argument, shape)
        if function.name in function.model.endpoints:
            argument.set_attr(FIXED_SHAPE_ATTR, True)
    return shape
