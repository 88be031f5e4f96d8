"""Running a model node by node, so that every tensor can be seen, also inside branches and loops.

NumPy computes what it can. TensorFlow is imported only for the rest: a pure op runs alone, and what has
state or sits in a TensorFlow 1 loop is fetched from a Session that holds the whole model.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bindings import MissingExtraError, tensorflow, tensorflow_eager
from passes.ir import Array, DType, Graph, GraphpassError, Model, Node, ShapeAttr, Value, is_pure
from passes.ir.calls import plain_callee
from passes.ir.guards import guard_of
from passes.ir.semantics import CASE, EXIT, IF, MERGE, WHILE
from passes.ir.traversal import ancestors
from passes.ops import CannotEvaluate, evaluate, has_kernel, traits
from passes.trt.precision.estimates import estimate
from passes.trt.precision.samples import Sample
from passes.trt.precision.session import CallPath, Session

Observer = Callable[[Value, Array], None]

_FORWARDING = frozenset({*traits.IDENTITY, "CheckNumerics", "NoOp", "PlaceholderWithDefault"})
# Stands for a value that only the Session holds, such as a resource.
_IN_SESSION = object()


class _Plan:
    """The sorted nodes that some results need, each with the values that nothing reads after it."""

    def __init__(self, graph: Graph, results: Sequence[Value]) -> None:
        needed = ancestors((value.node for value in results), through_feeds=False)
        self.results = results
        self.steps: dict[Node, list[Value]] = {
            node: [] for node in graph.sorted_nodes() if node in needed and not guard_of(node).frames
        }
        last = {value: node for node in self.steps for value in (*node.outputs, *node.inputs)}
        for value in last.keys() - results:
            self.steps[last[value]].append(value)


class Execution(contextlib.ExitStack):
    """Shows `observe` each float32 tensor as it is computed, and keeps none longer than it is needed."""

    def __init__(self, model: Model, observe: Observer) -> None:
        super().__init__()
        self._model, self._observe = model, observe
        self._plans: dict[str | tuple[str, ...], _Plan] = {}
        self._feeds: dict[str, Array] = {}

    def run(self, sample: Sample) -> None:
        graph, key = self._model.graph, sample.signatures
        if key not in self._plans:
            names = [name for each in key for name in self._model.signatures[each].outputs.values()]
            self._plans[key] = _Plan(graph, [graph.value(name) for name in names])
        self._feeds = {value.name: array for value, array in sample.feeds.items()}
        try:
            with np.errstate(all="ignore"):
                self._follow(self._plans[key], sample.feeds, ())
        except GraphpassError as error:
            raise GraphpassError(f"{sample.label}: {error}") from error

    def _follow(self, plan: _Plan, given: Mapping[Value, Any], path: CallPath | None) -> list[Any]:
        """A dead value, on the side of a Switch that was not taken, is None."""
        values = dict(given)
        dead: set[Node] = set()
        self._show(given.items())
        for node, finished in plan.steps.items():
            if not node.outputs or not any(value in given for value in node.outputs):
                inputs = [values.get(value) for value in node.inputs]
                if node.op in EXIT or _is_live(node, inputs, dead):
                    results = list(zip(node.outputs, self._compute(node, inputs, path)))
                    values.update(results)
                    self._show(results)
                else:
                    dead.add(node)
            for value in finished:
                values.pop(value, None)
        return [values.get(value) for value in plan.results]

    def _show(self, results: Iterable[tuple[Value, Any]]) -> None:
        for value, result in results:
            if value.dtype is DType.FLOAT32 and isinstance(result, np.ndarray) and value.node.op != "Const":
                self._observe(value, result)

    def _compute(self, node: Node, inputs: list[Any], path: CallPath | None) -> Sequence[Any]:
        if (constant := node.output.constant if node.op == "Const" else None) is not None:
            return [constant]
        if node.op in _FORWARDING:
            return inputs
        if node.op == "Switch":
            return [None, inputs[0]] if inputs[1] else [inputs[0], None]
        if node.op in MERGE:
            return next([each, np.array(i, np.int32)] for i, each in enumerate(inputs) if each is not None)
        if (function := plain_callee(node)) is not None:
            return self._call(function.name, inputs, None if path is None else (*path, node.name))
        is_given = all(each is not _IN_SESSION for each in inputs)
        if is_given and node.op in IF | CASE | WHILE:
            return self._branch_or_loop(node, inputs)
        if all(isinstance(each, np.ndarray) for each in inputs) and (results := _in_numpy(node, inputs)):
            return results
        if not any(value.is_used for value in node.outputs):
            return []
        _require_tensorflow(node)
        try:
            if path is None or (is_given and is_pure(node) and not node.callees):
                return _in_tensorflow(node, inputs)
            return self._fetch(node, path)
        except (tensorflow.library().errors.OpError, RuntimeError, TypeError, ValueError) as error:
            cause = tensorflow_eager.cause_of(error)
            raise GraphpassError(f"{_described(node)} fails in TensorFlow: {cause}") from error

    def _branch_or_loop(self, node: Node, inputs: list[Any]) -> Sequence[Any]:
        if node.op in WHILE:
            while _is_true(self._call(node.attr("cond").name, inputs)[0]):
                inputs = self._call(node.attr("body").name, inputs)
            return inputs
        if node.op in IF:
            branch = node.attr("then_branch" if _is_true(inputs[0]) else "else_branch")
        else:
            branches, index = node.attr("branches"), int(inputs[0])
            branch = branches[index if 0 <= index < len(branches) else -1]
        return self._call(branch.name, inputs[1:])

    def _call(self, name: str, arguments: Sequence[Any], path: CallPath | None = None) -> list[Any]:
        """Recurses once for each level of nested functions. Inside a branch or a loop there is no path."""
        function = self._model.functions[name]
        if name not in self._plans:
            self._plans[name] = _Plan(function, function.results)
        return self._follow(self._plans[name], dict(zip(function.arguments, arguments)), path)

    def _fetch(self, node: Node, path: CallPath) -> list[Any]:
        wanted = [value for value in node.outputs if value.is_used and value.dtype.has_numpy]
        found = dict(zip(wanted, self._session.fetch(path, wanted, self._feeds))) if wanted else {}
        return [found.get(value, _IN_SESSION) for value in node.outputs]

    @functools.cached_property
    def _session(self) -> Session:
        return self.enter_context(Session(self._model))


def _is_live(node: Node, inputs: Sequence[Any], dead: set[Node]) -> bool:
    if node.op in MERGE:
        return any(each is not None for each in inputs)
    return all(each is not None for each in inputs) and dead.isdisjoint(node.control_inputs)


def _is_true(condition: Array) -> bool:
    return bool(condition if condition.ndim == 0 else condition.size)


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
