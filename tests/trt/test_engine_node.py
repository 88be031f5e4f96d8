import json

import pytest
import tensorflow as tf

import passes
from passes.ir import GraphpassError
from passes.trt.engines.node import ENGINE_ATTR, find_engines, read_engine
from tests.graphs import Traced
from tests.trt.engines import normal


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


def test_a_profile_out_of_order_is_damage(converted):
    (record,) = json.loads(converted[1])["plans"]
    with pytest.raises(GraphpassError, match=r"damaged attributes.*rising order"):
        read_with(converted, plans=[record | {"profile": [[[4, 4], [2, 4], [2, 4]]]}])
