"""Finding the inputs that switch a model between training and inference."""

import re
from collections.abc import Iterator

import numpy as np

from passes.core._inputs import arguments_with_operands
from passes.core.remove_dropout import UNIFORM, constant_mask
from passes.ir import Array, DType, Model, Node, Value
from passes.ir.semantics import IF, SWITCH
from passes.manager.syntax import format_options
from passes.ops import CannotEvaluate, evaluate, has_kernel, infer_shapes

_MEANS_TRAINING = re.compile("train|phase|learn|dropout", re.IGNORECASE)
_MEANS_INFERENCE = re.compile("test|infer|eval|predict|determin", re.IGNORECASE)


def binding_for_inference(model: Model) -> str | None:
    """The `bind-inputs{...}` that fixes each fed training flag and dropout rate, if there are any."""
    infer_shapes(model.graph)
    names = {name: key for each in model.signatures.values() for key, name in each.inputs.items()}
    values: dict[str, str] = {}
    for name, key in names.items():
        value = model.graph.value(name)
        if value.shape in ((), None) and (text := _at_inference(key, value)) is not None:
            values[key] = text
    if not values:
        return None
    return "bind-inputs" + format_options({"inputs": tuple(values), "values": tuple(values.values())})


def _at_inference(key: str, value: Value) -> str | None:
    if value.dtype.is_floating:
        return next((str(number) for number in (1.0, 0.0) if _keeps_everything(value, number)), None)
    is_inference = bool(_MEANS_INFERENCE.search(key))
    if not (is_inference or _MEANS_TRAINING.search(key)) or not (
        value.dtype is DType.BOOL or value.dtype.is_integer
    ):
        return None
    if not any(map(_is_condition, _consequences(value, is_inference))):
        return None
    return str(is_inference).lower() if value.dtype is DType.BOOL else str(int(is_inference))


def _is_condition(value: Value) -> bool:
    return any(
        position == 1
        if user.op in SWITCH
        else position == 0 and (user.op in IF or user.op.startswith("Select"))
        for user, position in value.uses
    )


def _keeps_everything(value: Value, number: float) -> bool:
    """Whether that number makes some dropout mask all ones."""
    known = _consequences(value, number)
    for uniform in (node for graph in value.node.graph.model.graphs for node in graph.find(*UNIFORM)):
        mask = constant_mask(uniform, lambda each: known.get(each, each.constant))
        if mask is not None and mask[1] == 1:
            return True
    return False


def _consequences(source: Value, number: float) -> dict[Value, Array]:
    """The scalars that follow from an input's value, in every graph."""
    known = {source: np.array(number, source.dtype.numpy)}
    passed = list(arguments_with_operands(source.node.graph.model))
    pending = [source]
    for value in pending:
        found = [pair for user in value.users for pair in _results(user, known)]
        found += [(argument.output, known[value]) for argument, operands in passed if value in operands]
        for result, array in found:
            if result not in known:
                known[result] = array
                pending.append(result)
    return known


def _results(node: Node, known: dict[Value, Array]) -> Iterator[tuple[Value, Array]]:
    if (node.op in SWITCH or node.op == "Enter") and node.inputs[0] in known:
        yield from ((value, known[node.inputs[0]]) for value in node.outputs)
        return
    arrays = [array for value in node.inputs if (array := known.get(value, value.constant)) is not None]
    if has_kernel(node.op) and len(arrays) == len(node.inputs) and all(each.ndim == 0 for each in arrays):
        try:
            yield from zip(node.outputs, evaluate(node, arrays))
        except CannotEvaluate:
            return
