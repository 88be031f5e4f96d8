"""Ops that change the type of elements."""

import numpy as np

from passes.ir import Array, Node
from passes.ops.numerics import broadcasting, kind
from passes.ops.registry import Elements, PartialShape, element_rule, kernel, require, shape_rule
from passes.ops.reproducibility import require_reproducible


@kernel("Cast")
def cast(node: Node, x: Array) -> Array:
    target = np.empty(0, node.output.dtype.numpy)
    if target.dtype == x.dtype:
        return x
    require(kind(x) in "fiub" and kind(target) in "fiub", "there is no kernel for this type")
    require(not node.attr("Truncate"), "there is no kernel that truncates")

    def convert(x: Array) -> Array:
        if kind(x) == "f" and kind(target) in "iu" and x.size:
            limits, low, high = np.iinfo(target.dtype), float(x.min()), float(x.max())
            # For int32 and int64, NumPy and TensorFlow both give what the processor's instruction does.
            check = require_reproducible if target.dtype in (np.int32, np.int64) else require
            check(limits.min <= low and high <= limits.max, "a number is out of the integer type's range")
        # TensorFlow reaches and leaves half precision by way of float32.
        is_half = any(kind(each) == "f" and each.itemsize == 2 for each in (x, target))
        return (x.astype(np.float32, copy=False) if is_half else x).astype(target.dtype, copy=False)

    return broadcasting(convert, x)


@element_rule("Cast")
def cast_elements(node: Node) -> Elements:
    return node.inputs[0].elements


@shape_rule("Bitcast")
def bitcast_shape(node: Node) -> PartialShape:
    x = node.inputs[0]
    before, after = x.dtype.numpy.itemsize, node.output.dtype.numpy.itemsize
    if x.shape is None or before == after:
        return x.shape
    return (*x.shape, before // after) if before > after else x.shape[:-1]


@kernel("Bitcast")
def bitcast(node: Node, x: Array) -> Array:
    dtype = node.output.dtype.numpy
    require(kind(x) in "fiu" and dtype.kind not in "bO", "there is no kernel for this type")
    flat = np.ascontiguousarray(x).reshape(-1).view(dtype)
    if x.itemsize < dtype.itemsize:
        require(x.shape[-1] * x.itemsize == dtype.itemsize, "the last axis has the wrong size")
        return flat.reshape(x.shape[:-1])
    return flat.reshape(x.shape if x.itemsize == dtype.itemsize else (*x.shape, x.itemsize // dtype.itemsize))
