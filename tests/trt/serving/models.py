"""Models with engines, built with the IR alone, so that they also serve where there is no TensorFlow."""

import math

import numpy as np

from bindings import tensorrt
from passes.ir import DType, FunctionRef, Model, ShapeAttr, Tensor
from passes.trt.engines.build import build_plan
from passes.trt.engines.node import EngineNode, attach_plan, write_engine
from passes.trt.engines.settings import EngineSettings

SCALE = np.array([0.5, -1.0, 2.0], np.float32)


def batch(size, seed=0):
    return np.random.default_rng(seed).integers(-8, 9, (size, 3)).astype(np.float32)


def scaled(x, scale=SCALE):
    """What an engine computes, exactly so for `batch`."""
    return np.abs(x * scale) + np.float32(1)


def around_lgamma(x):
    """What `chain("engine", "Lgamma", "engine")` computes."""
    return scaled(np.vectorize(math.lgamma, otypes=[np.float32])(scaled(x)))


def constant(graph, value):
    tensor = Tensor.of(value)
    return graph.add("Const", attrs={"value": tensor, "dtype": tensor.dtype}).output


def placeholder(model, name="x", shape=(None, 3)):
    attrs = {"dtype": DType.FLOAT32, "shape": ShapeAttr(shape)}
    return model.graph.add("Placeholder", attrs=attrs, name=name).output


def call(function, inputs, name):
    attrs = {"f": FunctionRef(function.name), "Tout": [value.dtype for value in function.results]}
    return inputs[0].node.graph.add("PartitionedCall", inputs, attrs, name=name)


def add_engine(x, batches=(), scale=SCALE, op="Abs", **settings):
    """`scaled(x)`, with a plan for each (min, opt, max) of `batches`."""
    function = x.node.graph.model.add_function("segment")
    function.attrs["_noinline"] = True
    argument = function.add_argument(DType.FLOAT32, ShapeAttr((None, 3)))
    product = function.add("Mul", [argument, constant(function, scale)]).output
    one = constant(function, 1.0)
    function.add_result(function.add("AddV2", [function.add(op, [product]).output, one]).output)
    node, settings = call(function, [x], "engine"), EngineSettings(**settings)
    profiles = [(tuple((size, 3) for size in sizes),) for sizes in batches]
    plans = [
        plan
        for number, profile in enumerate(profiles)
        for plan in attach_plan(
            function.model,
            f"{function.name}_{number}.plan",
            [profile],
            build_plan(function, settings, profile),
            tensorrt.version(),
        )
    ]
    write_engine(EngineNode(node, function, settings, plans))
    return node.output


def finish(model, **outputs):
    for name, value in outputs.items():
        model.graph.add("Identity", [value], name=name)
    model.graph.set_interface([node.name for node in model.graph.find("Placeholder")], list(outputs))
    return model


def chain(*steps, **engine_options):
    """x, then each step ("engine" or an op), then y."""
    model = Model()
    value = placeholder(model)
    for step in steps:
        if step == "engine":
            value = add_engine(value, **engine_options)
        else:
            value = model.graph.add(step, [value], output_types=[DType.FLOAT32]).output
    return finish(model, y=value)


def convolutions(widths=(32, 32, 64, 64, 96, 96, 128, 128, 192, 256)):
    """A small image classifier, not yet converted, in which no two layers can share a kernel."""
    model, random = Model(), np.random.default_rng(0)
    graph, value = model.graph, placeholder(model, shape=(None, 64, 64, 3))
    for layer, (before, after) in enumerate(zip((3, *widths), widths)):
        weights = random.normal(0, (4.5 * before) ** -0.5, (3, 3, before, after)).astype(np.float32)
        stride = 1 + (layer % 3 == 0)
        attrs = {"strides": (1, stride, stride, 1), "padding": "SAME"}
        value = graph.add(
            "Relu", [graph.add("Conv2D", [value, constant(graph, weights)], attrs).output]
        ).output
    return finish(model, y=graph.add("Mean", [value, constant(graph, np.int32([1, 2]))]).output)
