import json
import os

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import passes
from passes.ir import GraphpassError
from passes.trt.engine_node import ENGINE_ATTR, find_engines, read_engine
from tests.graphs import Traced
from tests.trt.engines import normal

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=2),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def converted():
    model = Traced(lambda x: tf.exp(tf.tanh(tf.sigmoid(x))), x=normal(2, 4)).load()
    passes.trt.convert(model)
    (engine,) = find_engines(model)
    return engine, engine.node.attrs[ENGINE_ATTR]


def read_with(converted, **fields):
    engine, original = converted
    engine.node.set_attr(ENGINE_ATTR, json.dumps(json.loads(original) | fields).encode())
    return read_engine(engine.node)


def test_a_newer_format_is_refused(converted):
    with pytest.raises(GraphpassError, match=r"format version 2.*upgrade graphpass"):
        read_with(converted, version=2)


@pytest.mark.parametrize(("change", "message"), [({"crc32": 1}, "damaged"), ({"file": "gone"}, "missing")])
def test_a_bad_plan_is_noticed(converted, change, message):
    (record,) = json.loads(converted[1])["plans"]
    with pytest.raises(GraphpassError, match=message):
        read_with(converted, plans=[record | change]).plans[0].read()


@settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 200)))
@given(st.data())
def test_damaged_attributes_are_read_or_refused(converted, data):
    engine, original = converted
    stored = json.loads(original)
    part = data.draw(st.sampled_from([stored, stored["settings"], stored["plans"][0]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(JSON)
    text = json.dumps(stored).encode()
    cut = data.draw(st.just(len(text)) | st.integers(0, len(text)))
    engine.node.set_attr(ENGINE_ATTR, text[:cut] + data.draw(st.just(b"") | st.binary(max_size=3)))
    try:
        assert read_engine(engine.node).function is engine.function
    except GraphpassError as error:
        assert repr(engine.node.name) in str(error)
