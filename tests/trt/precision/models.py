"""Models to calibrate, built with the IR alone, so that they also serve where there is no TensorFlow."""

import numpy as np

import passes
from passes.ir import Model
from passes.testing.backend import InterpreterBackend
from tests.trt.serving.models import constant, finish, placeholder

_WINDOW = {"strides": (1, 1, 1, 1), "padding": "SAME"}


def batches(model, count=4, scale=1, seed=0):
    shape = (8, *model.graph.node("x").attr("shape").dims[1:])
    random = np.random.default_rng(seed)
    return [(random.standard_normal(shape) * scale).astype(np.float32) for _ in range(count)]


def _layer(x, op, shape, name, scale=1, **attrs):
    graph, depth = x.node.graph, np.prod(shape[:-1])
    weights = np.random.default_rng([*name.encode()]).normal(0, scale * depth**-0.5, shape)
    return graph.add(op, [x, constant(graph, weights.astype(np.float32))], attrs, name=name).output


def _relu(x):
    return x.node.graph.add("Relu", [x]).output


def dense(first_scale=1):
    """Two matrix products, the second of which undoes the scale of the first."""
    model = Model()
    hidden = _relu(_layer(placeholder(model, shape=(None, 64)), "MatMul", (64, 32), "first", first_scale))
    return finish(model, y=_relu(_layer(hidden, "MatMul", (32, 10), "second", 1 / first_scale)))


def convolutional():
    """A product of each two-dimensional kind, named after it."""
    model = Model()
    graph, x = model.graph, placeholder(model, shape=(8, 6, 6, 3))
    x = _relu(_layer(x, "Conv2D", (3, 3, 3, 8), "CONVOLUTION", **_WINDOW))
    x = _relu(_layer(x, "DepthwiseConv2dNative", (3, 3, 8, 2), "DEPTHWISE", **_WINDOW))
    kernel = np.random.default_rng(0).normal(0, 0.2, (3, 3, 8, 16)).astype(np.float32)
    operands = [constant(graph, np.int32([8, 6, 6, 8])), constant(graph, kernel), x]
    x = _relu(graph.add("Conv2DBackpropInput", operands, _WINDOW, name="TRANSPOSED").output)
    pooled = graph.add("Mean", [x, constant(graph, np.int32([1, 2]))]).output
    return finish(model, y=_relu(_layer(pooled, "MatMul", (8, 10), "MATRIX")))


def converted(model, **options):
    """The model and the report of its one engine, built for the shape of `batches`."""
    shapes = {"x": [batches(model, 1)[0].shape]}
    model = passes.load(passes.formats.graph_def_bytes(model), inputs=["x"], outputs=["y"])
    (engine,) = passes.trt.convert(model, shapes=shapes, require_full=True, **options).engines
    return model, engine


def served(model, x, on_gpu=False):
    loaded = passes.trt.load(model, strict=True, backend=None if on_gpu else InterpreterBackend())
    return loaded.signatures["serving_default"](x=x)["y"]


def distance(got, want):
    """Relative, by the L2 norm."""
    return float(np.linalg.norm(got - want) / np.linalg.norm(want))
