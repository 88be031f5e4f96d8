import numpy as np
import pytest

from passes.ir import DType, Model, Tensor


@pytest.fixture
def twins():
    graph = Model().graph
    x = graph.add("Placeholder", attrs={"dtype": DType.FLOAT32}).output
    return [graph.add("BiasAdd", [x, x], {"data_format": "NHWC"}) for _ in range(2)]


@pytest.mark.parametrize(
    "edit",
    [
        lambda node: node.set_attr("data_format", "NCHW"),
        lambda node: node.remove_attr("data_format"),
        lambda node: node.graph.rewrite(node, "Neg", node.inputs[:1]),
        lambda node: node.graph.remove(node),
    ],
)
def test_editing_attributes_leaves_equal_nodes_and_copies_alone(twins, edit):
    node, twin = twins
    other = Model().graph
    copy = other.copy_nodes(list(node.graph), {})[node]
    edit(node)
    assert node.attrs.get("data_format") != "NHWC"
    assert twin.attrs == copy.attrs == {"data_format": "NHWC", "T": DType.FLOAT32}


def test_attributes_that_python_calls_equal_keep_their_own_values():
    graph = Model().graph
    values = [DType.FLOAT32, 1, True, 1.0, 0.0, -0.0]
    nodes = [graph.add("NoOp", attrs={"_hint": value}) for value in values]
    assert [repr(node.attr("_hint")) for node in nodes] == list(map(repr, values))


def test_a_tiny_tensor_does_not_depend_on_the_message_it_came_from():
    proto = Tensor.of(np.float32([1, 2])).to_proto()
    tensor = Tensor.from_proto(proto)
    proto.Clear()
    assert tensor.array.tolist() == [1, 2] and tensor.to_proto().dtype == DType.FLOAT32
