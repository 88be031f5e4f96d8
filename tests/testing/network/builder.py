"""Small networks, written with few words."""

import numpy as np

from bindings import tensorrt
from passes.testing.network import evaluate


def as_array(value):
    """Python's floats and integers become TensorRT's usual 32-bit ones."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    array = np.array(value)
    return array.astype({"f": np.float32, "i": np.int32, "b": np.bool_}[array.dtype.kind])


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


class Builder:
    def __init__(self):
        self.trt = tensorrt.library()
        self.network = tensorrt.Network()
        self.definition = self.network.definition
        self.feeds = {}

    def input(self, value, dynamic=False):
        value, name = as_array(value), f"x{len(self.feeds)}"
        self.feeds[name] = value
        shape = (-1,) * value.ndim if dynamic else value.shape
        return self.definition.add_input(name, tensorrt.dtype_of(value.dtype), shape)

    def weights(self, value):
        return self.network.weights(as_array(value))

    def constant(self, value):
        return self.add("constant", np.shape(value), self.weights(value))

    def layer(self, kind, *arguments, inputs=None, **attributes):
        """An attribute that holds an enum may be given its member's name."""
        layer = getattr(self.definition, f"add_{kind}")(*arguments)
        for name, value in attributes.items():
            setattr(layer, name, getattr(getattr(layer, name), value) if isinstance(value, str) else value)
        for index, tensor in (inputs or {}).items():
            layer.set_input(index, tensor)
        return layer

    def add(self, kind, *arguments, **attributes):
        return self.layer(kind, *arguments, **attributes).get_output(0)

    def binary(self, operation, a, b):
        return self.add("elementwise", a, b, getattr(self.trt.ElementWiseOperation, operation))

    def run(self, *outputs, observe=None):
        for tensor in outputs:
            self.definition.mark_output(tensor)
        results = evaluate(self.network, self.feeds, observe)
        return [results[tensor.name] for tensor in outputs]

    def check(self, tensor, expected):
        (actual,), expected = self.run(tensor), as_array(expected)
        self.definition.unmark_output(tensor)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if actual.dtype == np.float32:
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
        else:
            assert actual.tolist() == expected.tolist()
