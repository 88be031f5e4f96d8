"""Two models in a row, as one."""

from collections.abc import Mapping

from passes.formats.saved_model.origin import ModelOrigin
from passes.ir import GraphpassError, Model
from passes.ir.copying import copy_model
from passes.ir.interface import signature_key
from passes.manager.builder import Builder


def join(first: Model, second: Model, connect: Mapping[str, str] | None = None) -> Model:
    """A new model that feeds outputs of `first` to inputs of `second`.

    `connect` maps an input of `second` to an output of `first`. By default equal keys connect, or the only
    output to the only input. What is not connected stays an input or an output. The result has the format
    and the default signature of `first`; the variables of `second` are frozen.
    """
    model, key = copy_model(first), signature_key(first, None)
    model.signatures = {key: model.signatures[key]}
    outputs, theirs = list(model.signatures[key].outputs), second.signatures[signature_key(second, None)]
    if connect is None:
        is_plain = len(outputs) == len(theirs.inputs) == 1
        connect = (
            dict(zip(theirs.inputs, outputs)) if is_plain else {k: k for k in theirs.inputs if k in outputs}
        )
    if not connect:
        raise GraphpassError(f"say in `connect` which of {outputs} feeds which of {list(theirs.inputs)}")
    values = {name: model.output(output) for name, output in connect.items()}
    build = Builder(next(iter(values.values())).node)
    for name in theirs.inputs:
        if name not in connect:
            values[name] = model.add_input(name, second.input(name).dtype, second.input(name).shape)
    results = build.splice(second, **values)
    for output in dict.fromkeys(connect.values()):
        model.remove_output(output)
    for name, value in zip(theirs.outputs, results):
        model.add_output(name, value)
    if isinstance(model.origin, ModelOrigin) and isinstance(second.origin, ModelOrigin):
        model.origin.files = [*model.origin.files, *second.origin.files]
    return model
