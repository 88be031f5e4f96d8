"""An engine's function on empty inputs, as when an image has no detections. TensorRT takes no such tensor.

Most results are then empty too, and need only their shapes. What is left runs on the host.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from passes import ops
from passes.execute.schedule import CallPath, Run, Scheduler, Step
from passes.ir import DType, Model, Node, ShapeAttr, Value
from passes.ir.shape import static
from passes.ops.sizes import MAX_ELEMENTS
from passes.trt.runtime.arrays import Shape
from passes.trt.segmentation.check_forms import constant
from passes.trt.segmentation.host_checks import HEAVY_OPS
from passes.trt.serving.host_steps import HostOpDeclined, host_step

# An input's shape, and its elements if it may hold sizes.
_Form = tuple[Shape, tuple[int, ...] | None]


class EmptyWork(Scheduler):
    """Its steps raise HostOpDeclined for real work, and NeedsTensorFlow for an op with no kernel."""

    def kernel(self, node: Node, path: CallPath) -> Step:
        shapes_for = functools.lru_cache(16)(functools.partial(_empty_shapes, node))

        def step(run: Run, inputs: list[Any]) -> Sequence[Any]:
            if any(0 in getattr(each, "shape", ()) for each in inputs):
                if shapes := shapes_for(*(_form(run, each) for each in inputs)):
                    return [np.empty(shape, value.dtype.numpy) for shape, value in zip(shapes, node.outputs)]
            elif node.op in HEAVY_OPS:
                raise HostOpDeclined(f"node {node.name!r} has work to do")
            return host_step(node)(run, inputs)

        return step


def _form(run: Run, array: Any) -> _Form:
    shape = getattr(array, "shape", ())
    holds_sizes = hasattr(array, "dtype") and array.dtype.kind == "i" and 0 < array.size <= MAX_ELEMENTS
    return shape, tuple(run.to_host([array])[0].ravel().tolist()) if holds_sizes else None


def _empty_shapes(node: Node, *forms: _Form) -> list[Shape] | None:
    """Those of the node's outputs, if each that is used is empty."""
    if any(value.dtype is DType.VARIANT for value in (*node.inputs, *node.outputs)):
        return None
    graph, known = Model().graph, dict[Value, Value]()
    for value, (shape, elements) in zip(node.inputs, forms):
        if elements is None:
            known[value] = graph.add(
                "Placeholder", attrs={"dtype": value.dtype, "shape": ShapeAttr(shape)}
            ).output
        else:
            known[value] = constant(graph, np.reshape(elements, shape), value.dtype)
    copy = graph.copy_nodes([node], known)[node]
    copy.remove_attr("_output_shapes")
    ops.infer_shapes(graph)
    shapes = [static(new.shape) if old.is_used else (0,) for old, new in zip(node.outputs, copy.outputs)]
    empty = [shape for shape in shapes if shape is not None and not math.prod(shape)]
    return empty if len(empty) == len(shapes) else None
