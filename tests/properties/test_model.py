"""Reading, writing and shape inference, on generated graphs."""

import tensorflow as tf
from hypothesis import assume, given, settings

from passes.formats import graph_def_bytes
from passes.ir import Symbolic
from passes.ir.guards import guard_of
from passes.ops import infer_shapes
from passes.testing import graphs
from passes.verify.native import fetch
from passes.verify.subject import Rejected

MANY = settings(max_examples=settings().max_examples * 2)


def parsed(content):
    graph_def = tf.compat.v1.GraphDef.FromString(content)
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            node.input[:] = dict.fromkeys(node.input) if node.op == "NoOp" else node.input
    return graph_def


@MANY
@given(graphs())
def test_load_then_save_loses_nothing(graph):
    assert parsed(graph_def_bytes(graph.load())) == parsed(graph.graph_def)


@MANY
@given(graphs(max_motifs=10))
def test_inferred_shapes_agree_with_those_at_run_time(graph):
    model = graph.load()
    infer_shapes(model.graph)
    unconditional = [
        node for node in model.graph if not (guard_of(node).conditional or guard_of(node).frames)
    ]
    values = [
        value for node in unconditional for value in node.outputs if value.dtype.has_numpy and value.uses
    ]
    values += map(model.graph.value, graph.outputs)
    for feeds in graph.feeds:
        arrays = fetch(model, feeds, [value.name for value in values])
        assume(not isinstance(arrays, Rejected))
        sizes = {}
        for value in values:
            array = arrays[value.name]
            assert value.rank in (None, array.ndim), value.name
            claims = [*zip(value.shape or (), array.shape), *zip(value.elements or (), array.flat)]
            for claim, actual in claims:
                expected = sizes.setdefault(claim, actual) if isinstance(claim, Symbolic) else claim
                assert expected in (None, actual), value.name
