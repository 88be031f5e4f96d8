"""Running a model node by node, so that every tensor can be seen, also inside branches and loops.

NumPy computes what it can. TensorFlow is imported only for the rest: a pure op runs alone, and what has
state or sits in a TensorFlow 1 loop is fetched from a Session that holds the whole model.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bindings import MissingExtraError, tensorflow, tensorflow_eager
from passes.execute.schedule import CallPath, Run, Schedule, Scheduler, Step, nodes_for
from passes.ir import Array, DType, GraphpassError, Model, Node, ShapeAttr, Value, is_pure
from passes.ir.semantics import CASE, IF, WHILE
from passes.ops import CannotEvaluate, evaluate, has_kernel
from passes.trt.precision.estimates import estimate
from passes.trt.precision.samples import Sample
from passes.trt.precision.session import Session

Observer = Callable[[Value, Array], None]

# Stands for a value that only the Session holds, such as a resource.
_IN_SESSION = object()


class Execution(Scheduler, contextlib.ExitStack):
    """Shows `observe` each float32 tensor as it is computed, and keeps none longer than it is needed."""

    def __init__(self, model: Model, observe: Observer) -> None:
        Scheduler.__init__(self)
        contextlib.ExitStack.__init__(self)
        self._model, self._observe = model, observe
        self._schedules: dict[object, Schedule] = {}
        self._feeds: dict[str, Array] = {}

    def run(self, sample: Sample) -> None:
        graph, feeds = self._model.graph, list(sample.feeds)
        if (key := (sample.signatures, *feeds)) not in self._schedules:
            signatures = [self._model.signatures[each] for each in sample.signatures]
            fetches = [graph.value(name) for each in signatures for name in each.outputs.values()]
            self._schedules[key] = self.schedule(feeds, fetches, nodes_for(graph, feeds, fetches))
        self._feeds = {value.name: array for value, array in sample.feeds.items()}
        try:
            with np.errstate(all="ignore"):
                self._schedules[key](Run(), list(sample.feeds.values()))
        except GraphpassError as error:
            raise GraphpassError(f"{sample.label}: {error}") from error

    def watcher(self, value: Value) -> Step | None:
        def show(run: Run, inputs: list[Any]) -> list[Any]:
            if isinstance(inputs[0], np.ndarray):
                self._observe(value, inputs[0])
            return []

        return show if value.dtype is DType.FLOAT32 and value.node.op != "Const" else None

    def override(self, node: Node, path: CallPath) -> Step | None:
        if node.op == "CheckNumerics":
            return lambda run, inputs: inputs
        if node.op not in IF | CASE | WHILE:
            return None
        in_session, here = self.kernel(node, path), self.control_step(node)
        return lambda run, inputs: (in_session if _any_in_session(inputs) else here)(run, inputs)

    def kernel(self, node: Node, path: CallPath) -> Step:
        return lambda run, inputs: self._compute(node, inputs, path)

    def _compute(self, node: Node, inputs: list[Any], path: CallPath) -> Sequence[Any]:
        if all(isinstance(each, np.ndarray) for each in inputs) and (results := _in_numpy(node, inputs)):
            return results
        if not any(value.is_used for value in node.outputs):
            return []
        _require_tensorflow(node)
        try:
            if path is None or (not _any_in_session(inputs) and is_pure(node) and not node.callees):
                return _in_tensorflow(node, inputs)
            return self._fetch(node, path)
        except (tensorflow.library().errors.OpError, RuntimeError, TypeError, ValueError) as error:
            cause = tensorflow_eager.cause_of(error)
            raise GraphpassError(f"{_described(node)} fails in TensorFlow: {cause}") from error

    def _fetch(self, node: Node, path: tuple[str, ...]) -> list[Any]:
        wanted = [value for value in node.outputs if value.is_used and value.dtype.has_numpy]
        found = dict(zip(wanted, self._session.fetch(path, wanted, self._feeds))) if wanted else {}
        return [found.get(value, _IN_SESSION) for value in node.outputs]

    @functools.cached_property
    def _session(self) -> Session:
        return self.enter_context(Session(self._model))


def _any_in_session(inputs: Sequence[Any]) -> bool:
    return any(each is _IN_SESSION for each in inputs)


def _in_numpy(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """None where NumPy has no answer. If the inputs are at fault, TensorFlow says how."""
    with contextlib.suppress(CannotEvaluate, ArithmeticError, LookupError, ValueError):
        is_wanted_alone = not any(value.is_used for value in node.outputs[1:])
        if node.op in estimate and node.output.dtype is DType.FLOAT32 and is_wanted_alone:
            return [np.asarray(estimate[node.op](node, *inputs), np.float32)]
        if has_kernel(node.op):
            return evaluate(node, inputs)
    return None


def _in_tensorflow(node: Node, inputs: Sequence[Any]) -> list[Any]:
    # A file may leave out defaults and hold hints or unknown attributes; a lone op tolerates neither.
    attrs = {key: _plain(node.attr(key)) for key in node.definition.attr_types} if node.definition else {}
    operands = [(each, int(value.dtype)) for each, value in zip(inputs, node.inputs)]
    return tensorflow_eager.run_op(node.op, operands, attrs, len(node.outputs))


def _plain(attr: Any) -> Any:
    if isinstance(attr, tuple):
        return [_plain(each) for each in attr]
    if isinstance(attr, ShapeAttr):
        return attr.dims and [-1 if size is None else size for size in attr.dims]
    return int(attr) if isinstance(attr, DType) else attr


def _require_tensorflow(node: Node) -> None:
    if not tensorflow.is_installed():
        raise MissingExtraError(
            f"Running the samples through {_described(node)} needs tensorflow: pip install 'graphpass[tf]'"
        )


def _described(node: Node) -> str:
    return f"node {node.name!r} ({node.op})"
