"""Converting a traced graph, and evaluating its engines with the network interpreter."""

from collections import Counter

import numpy as np
import tensorflow as tf

import passes
from passes.ir.outlining import Subgraph, extract_function
from passes.testing.network import evaluate
from passes.trt.engines.build import translate
from passes.trt.engines.node import find_engines
from passes.trt.engines.settings import EngineSettings
from passes.trt.engines.specialize import specialize
from passes.trt.network.private_ops import BIASED
from tests.graphs import assert_same


def convert(graph, **options):
    """Convert, and assert that stock TensorFlow still gives the original's outputs."""
    model = graph.load()
    report = passes.trt.convert(model, **options)
    for got, want in zip(graph.run(model), graph.run(), strict=True):
        assert_same(got, want, rtol=1e-4, atol=1e-5)
    assert len(find_engines(model)) == (0 if options.get("dry_run") else len(report.engines))
    return model, report


def reasons(report):
    return {entry.op: entry.reason for entry in report.unconverted}


class WholeEngine:
    """A whole traced graph as one network, which is evaluated but not built."""

    def __init__(self, graph, precision="fp32", pipeline="default", fusions="engine", **settings):
        model = graph.load()
        passes.Pipeline.parse(pipeline).run(model)
        passes.ops.infer_shapes(model.graph)
        nodes = [node for node in model.graph.sorted_nodes() if node.op not in ("Const", "Placeholder")]
        segment = Subgraph.of(nodes)
        settings = EngineSettings(precision, pipeline=fusions, **settings)
        self.function = specialize(extract_function(segment, "engine"), None, settings=settings)
        self.ops = Counter(node.op for node in self.function.body)
        self.network = translate(self.function, settings)
        self.layer_types = {}
        feeds = {f"input_{i}": graph.feeds[value.name] for i, value in enumerate(segment.inputs)}
        results = evaluate(self.network, feeds, observe=self._note_type)
        by_name = {value.name: results[f"output_{i}"] for i, value in enumerate(segment.outputs)}
        self.outputs = [by_name[name] for name in graph.outputs]
        self.expected = graph.run()

    def _note_type(self, layer, array):
        self.layer_types.setdefault(layer.partition("#")[0], set()).add(array.dtype.name)

    def check(self, tolerance=1e-4):
        for got, want in zip(self.outputs, self.expected, strict=True):
            assert_same(got, want, rtol=tolerance, atol=tolerance * max(np.abs(want).max(initial=0), 1e-3))
        return self


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def convolutions(engine):
    return [node for node in engine.function.sorted_nodes() if node.op in ("Conv2D", BIASED["Conv2D"])]


def kernels(engine):
    return [node.inputs[1].shape for node in convolutions(engine)]


def conv(x, size, outputs, stride=1, padding="SAME", has_bias=True, seed=0):
    y = tf.nn.conv2d(x, normal(size, size, x.shape[-1], outputs, seed=seed), stride, padding)
    return tf.nn.bias_add(y, normal(outputs, seed=seed)) if has_bias else y
