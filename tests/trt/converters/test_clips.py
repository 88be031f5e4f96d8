import tensorflow as tf

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, conv, normal


def layer_kinds(after):
    graph = Traced(lambda x: after(tf.nn.relu6(conv(x, 3, 8))), x=normal(1, 4, 4, 8))
    network = WholeEngine(graph).check().network
    return [network.definition.get_layer(index).type.name for index in range(network.definition.num_layers)]


def test_a_clip_between_convolutions_is_one_layer():
    assert "ELEMENTWISE" not in layer_kinds(lambda y: conv(y, 3, 8))


def test_a_clip_that_could_fuse_with_an_addition_is_a_relu_and_a_minimum():
    assert layer_kinds(lambda y: y + 2).count("ELEMENTWISE") == 2
