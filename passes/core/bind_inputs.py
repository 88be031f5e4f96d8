"""Give inputs fixed values."""

import json

import numpy as np

from passes.core._inputs import arguments_with_operands, origin_in, paired
from passes.formats.model.interface import inputs_named
from passes.ir import DType, GraphpassError, Model, Signature, Tensor, Value
from passes.ir.shape import format_shape, static
from passes.manager import Context, register_pass
from passes.ops import infer_shapes


@register_pass("bind-inputs")
def bind_inputs(model: Model, context: Context, *, inputs: tuple[str, ...], values: tuple[str, ...]) -> None:
    """Replace inputs by constants, so that later passes can fold them and drop dead branches.

    `inputs` are signature keys, fed tensors or PlaceholderWithDefault nodes, and `values` has one entry for
    each: a number, `true`, `false`, a string or a quoted JSON list. One value fills an input of known
    shape. Results are those of the original with these values fed. The inputs leave the signatures, except
    in a TensorFlow 2 SavedModel, whose functions go on taking them and ignore them.

    Example: `bind-inputs{inputs=[is_training,keep_prob],values=[false,1.0]},default`.
    """
    graph = model.graph
    infer_shapes(graph)
    bound = {
        value: _parse(name, text, value)
        for name, text in paired(inputs, values, "values").items()
        for value in _unfed_default(model, name) or inputs_named(model, name)
    }
    fed = list(bound)
    for argument, operands in arguments_with_operands(model):
        tensors = {origin_in(bound, value) for value in operands}
        if len(tensors) == 1 and (tensor := tensors.pop()) is not None:
            bound[argument.output] = tensor
    reaches_endpoints = any(value.node.graph.name in model.endpoints for value in bound)

    for value, tensor in bound.items():
        attrs = {"value": tensor, "dtype": tensor.dtype}
        if value in fed and len(value.node.outputs) == 1 and not reaches_endpoints:
            graph.rewrite(value.node, "Const", (), attrs)
        elif value in fed or value.node.graph.name in model.endpoints:
            constant = value.node.graph.add("Const", (), attrs, name=f"{value.node.name}/bound")
            for user, position in list(value.uses):
                user.set_input(position, constant.output)
    if reaches_endpoints:
        context.note(f"the SavedModel's functions still take {', '.join(inputs)}, and ignore what is passed")
    else:
        _forget_inputs(model, {value.name for value in fed})


def _unfed_default(model: Model, name: str) -> list[Value]:
    graph, name = model.graph, name.removesuffix(":0")
    is_key = any(name in each.inputs for each in model.signatures.values())
    is_default = not is_key and name in graph and graph.node(name).op == "PlaceholderWithDefault"
    return [graph.node(name).output] if is_default else []


def _forget_inputs(model: Model, names: set[str]) -> None:
    graph = model.graph
    graph.set_interface([name for name in graph.inputs if name not in names], graph.outputs, graph.targets)
    for key, signature in model.signatures.items():
        kept = {each: name for each, name in signature.inputs.items() if graph.value(name).name not in names}
        model.signatures[key] = Signature(kept, signature.outputs)


def _parse(name: str, text: str, value: Value) -> Tensor:
    dtype = value.dtype
    try:
        is_text = dtype is DType.STRING and not text.startswith("[")
        given = np.array(text if is_text else json.loads({"True": "true", "False": "false"}.get(text, text)))
        kinds = (
            "U"
            if dtype is DType.STRING
            else "b"
            if dtype is DType.BOOL
            else "iu"
            if dtype.is_integer
            else "iuf"
        )
        tensor = Tensor.of(given.tolist(), dtype)
        if given.size and given.dtype.kind not in kinds:
            raise ValueError
    except (OverflowError, TypeError, ValueError):
        raise GraphpassError(f"input {name!r} is {dtype}, which cannot hold {text!r}") from None
    if value.shape is None:
        return tensor
    if tensor.shape == () and (sizes := static(value.shape)) is not None:
        return Tensor(dtype, sizes, lambda: np.broadcast_to(tensor.array, sizes))
    pairs = zip(value.shape, tensor.shape)
    if value.rank != len(tensor.shape) or any(isinstance(size, int) and size != own for size, own in pairs):
        raise GraphpassError(f"input {name!r} has the shape {format_shape(value.shape)}, unlike {text!r}")
    return tensor
