"""Running a pipeline inside Grappler, TensorFlow's own optimizer, for every tf.function and Session."""

from __future__ import annotations

import functools
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

from bindings import grappler
from passes.formats import graph_def_bytes
from passes.formats.graphdef.reader import read_graph_def, without
from passes.ir import Graph, GraphpassError, Model, Node
from passes.ir.schema import GraphDef
from passes.ir.semantics import ARG, RETVAL
from passes.manager import Hook, Pipeline, Report
from passes.manager.errors import describe
from passes.manager.hooks import CheckStructure

__all__ = ["Activation", "GrapplerWarning", "disable", "enable"]

# Grappler goes round twice. This attribute tells that the pipeline has already changed the graph.
_DONE_ATTR = "_graphpass_activation"
_KEPT_REPORTS = 100


class GrapplerWarning(RuntimeWarning):
    """The pipeline failed on a graph, which therefore runs as it was."""


def enable(*parts: Any, hooks: Sequence[Hook] = ()) -> Activation:
    """Run the pipeline of these parts on every graph that Grappler optimizes, instead of any earlier one.

    It lasts until `disable`, or to the end of a `with` block. A tf.function that has already run is
    optimized again at its next call, which restarts its seeded random ops; a Session keeps what it has built.
    """
    pipeline = Pipeline(*parts or ["default"])
    pipeline.check_order()
    try:
        plugin = grappler.plugin()
    except grappler.UnavailableError as error:
        raise GraphpassError(f"passes cannot run inside Grappler: {error}") from None
    activation = Activation(pipeline, hooks, plugin.optimizer)
    _switch_to(activation._optimize)
    return activation


def disable() -> None:
    """Leave graphs to Grappler alone again."""
    if grappler.plugin.cache_info().currsize:
        _switch_to(None)


class Activation:
    """What `enable` returns. Leaving its `with` block brings back what was enabled before."""

    def __init__(
        self, pipeline: Pipeline, hooks: Sequence[Hook], previous: grappler.Optimizer | None
    ) -> None:
        # The latest runs of the pipeline, oldest first.
        self.reports: deque[Report] = deque(maxlen=_KEPT_REPORTS)
        self._pipeline, self._hooks, self._previous = pipeline, hooks, previous
        self._token = uuid.uuid4().hex.encode()
        self._thread = threading.local()

    def __enter__(self) -> Activation:
        return self

    def __exit__(self, *_: object) -> None:
        _switch_to(self._previous)

    def _optimize(self, item: grappler.Item) -> bytes | None:
        # A pass may itself call TensorFlow.
        if getattr(self._thread, "is_busy", False):
            return None
        self._thread.is_busy = True
        try:
            return self._rewritten(item)
        except Exception as error:
            warnings.warn(f"the graph runs unchanged: {describe(error)}", GrapplerWarning, stacklevel=1)
            return None
        finally:
            self._thread.is_busy = False

    def _rewritten(self, item: grappler.Item) -> bytes | None:
        proto = GraphDef.FromString(item.graph_def)
        # Grappler strips the functions' bodies, so they must stay closed, as templates do.
        model = read_graph_def(without(proto, ("library",)))
        functions = {each.signature.name: each for each in proto.library.function}
        model.templates.update(functions)
        graph = model.graph
        preserved = [graph.node(name) for name in item.preserved if name in graph]
        if not preserved or any(node.attrs.get(_DONE_ATTR) == self._token for node in preserved):
            return None
        _pin(graph, preserved, set(item.fetched))
        original = set(graph)

        report = self._pipeline.run(model, hooks=[CheckStructure(), *self._hooks])
        self.reports.append(report)
        if not any(record.changed for record in report.passes):
            return None
        if model.functions:
            raise GraphpassError("a pass added a function, which Grappler does not take from a plugin")
        model.templates = functions
        _spell_out_defaults(model)
        _place(graph, original)
        for name in graph.targets:
            graph.node(name).set_attr(_DONE_ATTR, self._token)
        return graph_def_bytes(model)


def _switch_to(optimizer: grappler.Optimizer | None) -> None:
    grappler.plugin().optimizer = optimizer
    grappler.optimize_functions_again()


def _pin(graph: Graph, preserved: Sequence[Node], fetched: set[str]) -> None:
    """Grappler does not say what a Session feeds, so any preserved node with readers may be fed."""
    is_function = bool(graph.find(ARG, RETVAL))
    maybe_fed = [] if is_function else [node for node in preserved if node.successors]
    graph.set_interface(
        [value.name for node in maybe_fed for value in node.outputs],
        [value.name for node in preserved if node.name in fetched for value in node.outputs],
        [node.name for node in preserved],
    )


def _spell_out_defaults(model: Model) -> None:
    """Grappler's own passes expect every attribute to be there."""
    attr_names = functools.cache(grappler.attr_names)
    for node in model.graph:
        op = node.written_op
        if (names := attr_names(op)) is None and op not in model.templates:
            raise GraphpassError(f"node {node.name!r} has the op {op}, which this TensorFlow lacks")
        for name, value in (node.definition.defaults if node.definition else {}).items():
            if name in (names or ()) and name not in node.attrs:
                node.set_attr(name, value)


def _place(graph: Graph, original: Collection[Node]) -> None:
    """Placement is over, so a new node without a device joins a neighbour."""
    nodes = graph.sorted_nodes()
    anywhere = next((node.device for node in nodes if node.device), "")
    for node in reversed(nodes):
        if not node.device and node not in original:
            neighbours = (each.device for each in (*node.successors, *node.predecessors))
            node.set_device(next(filter(None, neighbours), anywhere))
