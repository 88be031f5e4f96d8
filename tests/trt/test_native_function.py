import numpy as np
import tensorflow as tf

import passes
from bindings.tensorflow import plain_session
from passes.formats import graph_def_bytes
from passes.trt.engines import build
from tests.graphs import Traced, assert_same


def test_grappler_does_not_change_what_an_engines_call_computes(monkeypatch):
    monkeypatch.setattr(build, "compile_network", lambda network, settings, profile: b"plan")
    # Grappler would make this a Log1p, which gives 1e-10 and not 0.
    graph = Traced(lambda x: tf.math.log(tf.abs(x) + 1), x=np.float32([1e-10, 2]))
    model = graph.load()
    assert passes.trt.convert(model).engines
    with plain_session() as session, session.graph.as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(graph_def_bytes(model)), name="")
        assert_same(session.run(graph.outputs[0], graph.feeds), graph.run()[0])
