"""A rule that no generated graph sets off is tested by none of the properties."""

import importlib
import inspect
import itertools
import pkgutil
import re

import pytest

import passes.core
import passes.trt
import passes.trt.fusions
from passes import Pipeline
from passes.manager import Rule
from passes.testing.generate.draft import MOTIFS
from passes.testing.generate.recipe import Recipe
from passes.testing.properties import check_in_session, check_through_engines

MAX_ROUNDS = 100
# Their graphs are built in their own tests.
TESTED_APART = {
    "batch_function compiled_function": "needs BatchFunction or XLA",
    "change_data_format reduce_before_transposing": "needs NCHW, which TensorFlow does not run on a CPU",
    "declare_variable": "needs a SavedModel as early TensorFlow 2 wrote it",
    "device": "needs a second device",
    "fold_in_tensorflow": "needs an op without a NumPy kernel",
    "block_lstm lstm_cell gru_cell cudnn_rnn pack_cudnn_weights unpack_cudnn_weights": "needs a fused RNN op",
    "separate_pointwise_convolutions": "needs kernels of megabytes",
}


def rules_in(package):
    """Each rule with the ops at its root; none for the rewrites that a pass makes and counts by hand."""
    rules = {}
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        module = importlib.import_module(found.name)
        rules |= dict.fromkeys(re.findall(r'(?:\.fired|Rule)\(\s*"(\w+)"', inspect.getsource(module)), ())
        rules |= {each.name: each.pattern.ops for each in vars(module).values() if isinstance(each, Rule)}
    return {name: ops for name, ops in rules.items() if name not in " ".join(TESTED_APART).split()}


def never_fired(rules, motifs, report_for, check):
    """Make graphs of each motif in turn, and check each that sets off a rule for the first time."""
    ops_of = {motif: set() for motif in motifs}
    # The round is the seed, so that a new motif leaves the graphs of the others as they are.
    for seed, motif in itertools.product(range(MAX_ROUNDS), motifs):
        # After three rounds, a motif is tried only if it has made the root of a rule that is left.
        made = set().union(*ops_of.values())
        is_promising = any(ops_of[motif] & set(roots) or made.isdisjoint(roots) for roots in rules.values())
        if rules and (is_promising or seed < 3):
            graph = Recipe([motif], ["float32"], special_values=False).build(seed, [])
            report = report_for(graph)
            ops_of[motif].update(report.ops_before)
            if new := rules.keys() & report.fired:
                assert check(graph).mismatch is None, (new, graph)
                rules = {name: roots for name, roots in rules.items() if name not in new}
    return sorted(rules)


def test_every_general_rule_fires_on_a_generated_graph():
    def report_for(graph):
        return Pipeline.parse("default,relax-arithmetic,strip-debug").run(graph.load())

    assert not never_fired(rules_in(passes.core), MOTIFS, report_for, check_in_session)


def test_every_engine_fusion_fires_on_a_generated_graph():
    pytest.importorskip("tensorrt_rtx")

    def fusions_for(graph):
        # Half of the graphs go without the optional fusions, which can take the nodes that another needs.
        return ",".join(passes.trt.fusions.ORDER) if len(graph.graph_def) % 2 else "engine"

    def report_for(graph):
        return passes.trt.convert(
            graph.load(), min_segment_size=1, dry_run=True, fusions=fusions_for(graph)
        ).pipeline

    def check(graph):
        return check_through_engines(graph, "fp32", fusions=fusions_for(graph))

    motifs = [each for each in MOTIFS if each.rounds]
    assert not never_fired(rules_in(passes.trt.fusions), motifs, report_for, check)
