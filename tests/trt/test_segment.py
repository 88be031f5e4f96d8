from passes.ir import Model
from passes.ir.guards import guard_of
from passes.trt.segmentation.grouping import find_segments
from tests.trt.serving.models import constant, placeholder


def test_a_constant_that_has_left_its_branch():
    graph = (model := Model()).graph
    x, one = placeholder(model), constant(graph, 1.0)
    pivot = graph.anchor(graph.add("Switch", [x, constant(graph, True)]).output)
    one.node.add_control_input(pivot)
    assert guard_of(one.node).conditional
    one.node.remove_control_input(pivot)
    total = graph.add("AddV2", [x, one])
    assert find_segments(graph, {total}) == [[total]]
