"""Small models made without TensorFlow."""

import passes
from passes.formats import graph_def_bytes
from passes.ir import DType, Model, ShapeAttr


def chain(*ops, shape=(None, 3)):
    """The input `x`, then one node `n0`, `n1`... for each unary op, then the output `y`."""
    model = Model()
    model.header.versions.producer = 1000
    graph = model.graph
    value = graph.add(
        "Placeholder", attrs={"dtype": DType.FLOAT32, "shape": ShapeAttr(shape)}, name="x"
    ).output
    for index, op in enumerate(ops):
        value = graph.add(op, [value], name=f"n{index}").output
    graph.add("Identity", [value], name="y")
    return passes.load(graph_def_bytes(model), inputs=["x"], outputs=["y"])
