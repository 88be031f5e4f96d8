"""Taking a case down the product's own path, and judging what comes out. Needs no TensorFlow."""

import numpy as np

import passes
from passes.ir.outlining import Subgraph, extract_function
from passes.testing.network import evaluate
from passes.trt.engines.build import compile_network, translate
from passes.trt.engines.settings import EngineSettings
from passes.trt.engines.specialize import specialize
from passes.trt.network.net import Net
from passes.trt.network.translate import translate_function
from passes.trt.segmentation.support import SupportChecker
from tests.trt.converters.pack import is_fused

# What is left of a comparison when the case's own tensors have 16 bits.
_NARROW_TOLERANCES = {"float16": 1e-2, "bfloat16": 6e-2}


def refusals_of(model):
    """The reason for each node that would stay native, placeholders aside."""
    refusals = SupportChecker().check(model.graph, set(model.graph)).refusals
    return {node: reason for node, reason in refusals.items() if node.op != "Placeholder"}


class Converted:
    """The whole graph of a case as the function of one engine, in one precision."""

    def __init__(self, case, precision="fp32"):
        self.case, self.precision, self.name = case, precision, f"{case.name}-{precision}"
        model = passes.load(case.graph_def, inputs=case.inputs, outputs=case.outputs)
        passes.Pipeline.parse(case.pipeline).run(model)
        assert not (refusals := refusals_of(model)), f"{case.name} is declined: {refusals}"
        segment = Subgraph.of([n for n in model.graph.sorted_nodes() if n.op not in ("Placeholder", "Const")])
        inputs = [case.inputs.index(value.name) for value in segment.inputs]
        self.feeds = [[arrays[index] for index in inputs] for arrays in case.feeds]
        self._outputs = [[value.name for value in segment.outputs].index(name) for name in case.outputs]
        self.profile = tuple((a.shape, b.shape, b.shape) for a, b in zip(self.feeds[0], self.feeds[-1]))
        self.settings = EngineSettings(precision, tf32=False)
        self.function = specialize(extract_function(segment, "engine"), self.profile)
        assert not is_fused(case.op) or self.function.find(case.op), f"{case.name} is not fused"

    def network(self):
        return translate(self.function, self.settings)

    def interpret(self):
        """Compare the network interpreter's results with TensorFlow's."""
        network = self.network()
        for run, feeds in enumerate(self.feeds):
            results = evaluate(network, {f"input_{index}": array for index, array in enumerate(feeds)})
            self.compare(run, [results[f"output_{index}"] for index in range(len(results))])

    def compare(self, run, results):
        feeds, expected = self.case.feeds[run], self.case.expected[run]
        narrow = [_NARROW_TOLERANCES.get(array.dtype.name, 0) for array in (*feeds, *expected)]
        tolerance = max(self.case.tolerances[self.precision], *narrow)
        for position, want in zip(self._outputs, expected, strict=True):
            assert_close(results[position], want, tolerance, self.name)


def in_each_precision(cases):
    return [Converted(case, precision) for case in cases for precision in case.tolerances]


def build_together(group):
    """One plan with the inputs and outputs of each in turn. Most of a small build's time is a fixed cost."""
    net, profile, outputs = Net(group[0].settings.precision), [], 0
    for each in group:
        net.precision, arguments = each.settings.precision, []
        for value, (low, usual, high) in zip(each.function.arguments, each.profile):
            sizes = [a if a == b else None for a, b in zip(low, high)]
            arguments.append(net.input(f"input_{len(profile)}", value.dtype.numpy, sizes))
            profile.append((low, usual, high))
        for value, result in zip(each.function.results, translate_function(net, each.function, arguments)):
            net.output(f"output_{outputs}", net.cast(result, value.dtype.numpy))
            outputs += 1
    return compile_network(net.network, group[0].settings, tuple(profile))


def assert_close(got, want, tolerance, name):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), name
    if want.dtype.kind in "iub":
        np.testing.assert_array_equal(got, want, err_msg=name)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    magnitudes = np.abs(want[np.isfinite(want) & (want != 0)])
    # Most errors are rounding in terms of the usual size, which may cancel. Where all are tiny, none hides.
    usual = np.median(magnitudes) if magnitudes.size else 1
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * usual, err_msg=name)
