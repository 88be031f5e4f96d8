"""Small plans, written layer by layer."""

import numpy as np

from bindings import tensorrt

WIDTH = 64
WEIGHTS = np.random.default_rng(0).integers(-2, 3, (WIDTH, WIDTH)).astype(np.float32)


def batch(size, seed=0):
    """Small whole numbers, so that every kernel gives exactly the same sums."""
    return np.random.default_rng(seed).integers(-4, 5, (size, WIDTH)).astype(np.float32)


def dense(x):
    return np.maximum(x @ WEIGHTS, 0)


def _finish(network, outputs, profiles):
    for index, output in enumerate(outputs):
        output.name = f"output_{index}"
        network.definition.mark_output(output)
    return bytes(network.build(profiles))


def dense_plan(*ranges, size=-1):
    """Gives `dense(x)`, and x twice over. Each range is a profile's (min, opt, max) batch size."""
    trt, network = tensorrt.library(), tensorrt.Network()
    layers = network.definition
    x = layers.add_input("x", trt.float32, (size, WIDTH))
    weights = layers.add_constant(WEIGHTS.shape, network.weights(WEIGHTS)).get_output(0)
    product = layers.add_matrix_multiply(x, trt.MatrixOperation.NONE, weights, trt.MatrixOperation.NONE)
    relu = layers.add_activation(product.get_output(0), trt.ActivationType.RELU)
    twice = layers.add_concatenation([x, x])
    twice.axis = 0
    profiles = [{"x": [(size, WIDTH) for size in sizes]} for sizes in ranges]
    return _finish(network, [relu.get_output(0), twice.get_output(0)], profiles)


def sum_plan(dtype, shape, bounds=None):
    """Gives a + b, and ignores a third input."""
    network = tensorrt.Network()
    a, b, _ = (network.definition.add_input(name, tensorrt.dtype_of(dtype), shape) for name in "abc")
    total = network.definition.add_elementwise(a, b, tensorrt.library().ElementWiseOperation.SUM)
    return _finish(network, [total.get_output(0)], [dict.fromkeys("abc", bounds)] if bounds else [])
