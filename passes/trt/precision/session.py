"""Fetching from TensorFlow what depends on a model's state, also inside the functions that it calls."""

import contextlib
from collections.abc import Mapping, Sequence

from passes.execute.loader import as_array, loaded_session
from passes.execute.schedule import CallPath
from passes.ir import Array, Model, Node, Value, is_pure
from passes.ir.calls import plain_callee
from passes.ir.copying import copy_model


class Session(contextlib.ExitStack):
    """Holds a copy of the model in which the body of each call also lies in the main graph."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        model = copy_model(model)
        graph = model.graph
        self._names: dict[tuple[CallPath, str], str] = {}
        pending: list[tuple[tuple[str, ...], str, Node]] = [((), node.name, node) for node in graph]
        targets = list(graph.targets)
        for path, name, node in pending:
            self._names[path, name] = node.name
            if (function := plain_callee(node)) is not None and len(path) < len(model.functions):
                copies = graph.copy_nodes(function.body, dict(zip(function.arguments, node.inputs)), "inner/")
                pending += [((*path, name), each.name, copy) for each, copy in copies.items()]
            elif path and not is_pure(node):
                targets.append(node.name)
        graph.set_interface(graph.inputs, graph.outputs, targets)
        self._session = self.enter_context(loaded_session(model, None))

    def fetch(self, path: CallPath, values: Sequence[Value], feeds: Mapping[str, Array]) -> list[Array]:
        names = [f"{self._names[path, value.node.name]}:{value.index}" for value in values]
        return [as_array(each) for each in self._session.run(names, feeds)]
