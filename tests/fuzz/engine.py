"""The JSON on an engine's node, through all that reads it short of a GPU."""

import functools
import json

from hypothesis import strategies as st

import passes
from passes.cli.summary import summarize
from passes.formats import graph_def_bytes
from passes.ir.schema import GraphDef
from passes.trt.engines.node import ENGINE_ATTR, find_engines
from tests.fuzz.target import BYTES, Target, may_refuse, spliced
from tests.trt.serving.models import chain

_LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=4),
    st.sampled_from([10**400, -1, "../plan", "int8", "\ud800"]),
)
_JSON = st.recursive(
    _LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=6,
)


@functools.cache
def _sample():
    model = chain("engine", batches=[(1, 2, 4)], fp32_nodes=("Mul",), ranges=(("Mul:0", 2.0),))
    return bytes(graph_def_bytes(model))


def _engine_attr(graph_def):
    return next(node for node in graph_def.node if ENGINE_ATTR in node.attr).attr[ENGINE_ATTR]


@st.composite
def _with_other_value(draw, text):
    stored = json.loads(text)
    places, pending = [], [stored]
    for part in pending:
        for key in list(part) if isinstance(part, dict) else range(len(part)):
            places.append((part, key))
            pending += [part[key]] if isinstance(part[key], dict | list) else []
    part, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 4)):
        part[key] = draw(_JSON)
    else:
        del part[key]
    return json.dumps(stored).encode()


def inputs(folder):
    text = _engine_attr(GraphDef.FromString(_sample())).s
    return _with_other_value(text) | spliced(text, BYTES | st.just(b"[" * 100_000))


def check(text, folder):
    # A fresh message, since protobuf keeps every value that a field of one has held.
    graph_def = GraphDef.FromString(_sample())
    _engine_attr(graph_def).s = text
    model = passes.load(graph_def)
    with may_refuse():
        json.dumps(summarize(model))
        for engine in find_engines(model):
            hash(engine.settings)
            for plan in engine.plans:
                ((low, usual, high),) = plan.profile
                assert all(0 <= a <= b <= c for a, b, c in zip(low, usual, high, strict=True))
                plan.read()


TARGET = Target(inputs, check)
