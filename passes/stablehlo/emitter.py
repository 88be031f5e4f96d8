"""Adding nodes to a function, with constants folded, equal nodes shared and sizes kept symbolic."""

from __future__ import annotations

import bisect
import itertools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from passes.ir import DType, Function, Node, ShapeAttr, Symbolic, Tensor, Value, has_effects
from passes.ir.attrs import normalize_attr
from passes.ir.shape import element_count
from passes.ir.traversal import ancestors, keep_only
from passes.ops import CannotEvaluate, evaluate, has_kernel
from passes.ops.inference import infer_node
from passes.ops.sizes import known_int

# A number, or an int32 scalar that is known only at run time.
Size: TypeAlias = int | Value

# Enough for sizes, indices and branch numbers. Weights are left to `fold-constants`.
_MAX_FOLDED = 256


class Unsupported(Exception):
    """Why a module cannot be lowered."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def same(a: Size, b: Size) -> bool:
    return a is b or (isinstance(a, int) and isinstance(b, int) and a == b)


class Emitter:
    """Builds one function. A value of an enclosing function becomes an argument when it is first read."""

    def __init__(self, function: Function, parent: Emitter | None = None) -> None:
        self.function, self.parent = function, parent
        # The argument for each value of the parent.
        self.captured: dict[Value, Value] = {}
        self._nodes: dict[object, Sequence[Value]] = {}
        # One value for each symbolic size, so that equal sizes are the same object.
        self._sizes: ChainMap[Symbolic, Value] = parent._sizes.new_child() if parent else ChainMap()

    def argument(self, like: Value) -> Value:
        """Until `finish`, it has the very shape of `like`, so sizes inside and outside compare equal."""
        value = self.function.add_argument(like.dtype, ShapeAttr.of(like.shape))
        value.shape, value.node.is_stale = like.shape, False
        return value

    def local(self, value: Value) -> Value:
        if value.node.graph is self.function or self.parent is None:
            return value
        if (tensor := value.tensor) is not None:
            return self._constant(tensor)
        outer = self.parent.local(value)
        if outer not in self.captured:
            self.captured[outer] = self.argument(outer)
            self.captured[outer].elements = outer.elements
        return self.captured[outer]

    def finish(self, results: Sequence[Value]) -> None:
        """Return these values, and drop the nodes that nothing needs."""
        function = self.function
        for value in results:
            function.add_result(self.local(value))
        boundary = [*function.argument_nodes, *function.result_nodes, function.control_ret]
        keep_only(function, ancestors(boundary))
        for node in function:
            function.touch(node)

    def run_if_stateful(self, node: Node) -> None:
        """A loop or a branch that holds an assertion must run although nothing reads it."""
        if has_effects(node):
            self.function.control_ret.add_control_input(node)

    def constant(self, value: ArrayLike, dtype: DType = DType.INT32) -> Value:
        return self._constant(Tensor.of(value, dtype))

    def _constant(self, tensor: Tensor) -> Value:
        return self.multi_op("Const", value=tensor, dtype=tensor.dtype)[0]

    def op(self, op: str, *inputs: Size, **attrs: Any) -> Value:
        """A node's first output. A number as an input is an int32 constant."""
        return self.multi_op(op, *inputs, **attrs)[0]

    def multi_op(self, op: str, *inputs: Size, **attrs: Any) -> Sequence[Value]:
        values = [self.constant(each) if isinstance(each, int) else self.local(each) for each in inputs]
        key = (op, *values, *((name, normalize_attr(value)) for name, value in attrs.items()))
        if key not in self._nodes:
            node = self.function.add(op, values, attrs)
            infer_node(node)
            self._nodes[key] = node.outputs if op == "Const" else self._folded(node.outputs)
        return self._nodes[key]

    def _folded(self, outputs: Sequence[Value]) -> Sequence[Value]:
        node = outputs[0].node
        counts = [element_count(value.shape) for value in (*node.inputs, *outputs)]
        if not has_kernel(node.op) or any(count is None or count > _MAX_FOLDED for count in counts):
            return outputs
        arrays = [array for value in node.inputs if (array := value.constant) is not None]
        if len(arrays) < len(node.inputs):
            return outputs
        try:
            return [
                self.constant(array, value.dtype) for array, value in zip(evaluate(node, arrays), outputs)
            ]
        except CannotEvaluate:
            return outputs

    def cast(self, value: Value, dtype: DType) -> Value:
        if value.node.op == "Cast" and (value.node.inputs[0].dtype, value.dtype) == (
            DType.INT32,
            DType.INT64,
        ):
            value = value.node.inputs[0]
        return value if value.dtype is dtype else self.op("Cast", value, DstT=dtype)

    def size(self, value: Value, axis: int) -> Size:
        if value.shape is None:
            raise Unsupported("a rank is unknown")
        if isinstance(dim := value.shape[axis], int):
            return dim
        if dim not in self._sizes:
            if self.parent and value.node.graph is not self.function:
                return self.parent.size(value, axis)
            self._sizes[dim] = self.element(self.op("Shape", value), axis)
        return self._sizes[dim]

    def sizes(self, value: Value) -> list[Size]:
        return [self.size(value, axis) for axis in range(value.rank or 0)]

    def element(self, value: Value, index: int) -> Value:
        """By its position in row-major order. It is the scalar that was put there, if that can be found."""
        node = value.node
        if value.rank == 0:
            return value
        if node.op == "Reshape" or (node.op == "Pack" and len(node.inputs) == 1):
            return self.element(node.inputs[0], index)
        if node.op == "Pack" and value.rank == 1:
            return node.inputs[index]
        if node.op == "ConcatV2" and known_int(node.inputs[-1]) == 0:
            ends = list(itertools.accumulate(element_count(part.shape) or 0 for part in node.inputs[:-1]))
            if ends[-1] == element_count(value.shape):
                at = bisect.bisect(ends, index)
                return self.element(node.inputs[at], index - [0, *ends][at])
        vector = self.reshape(value, [self.product(self.sizes(value))]) if value.rank != 1 else value
        bounds = (self.constant([each]) for each in (index, index + 1, 1))
        return self.op("StridedSlice", vector, *bounds, shrink_axis_mask=1)

    def as_size(self, scalar: Value) -> Size:
        scalar = self.cast(scalar, DType.INT32)
        if (number := known_int(scalar)) is not None:
            return number
        dim = scalar.elements[0] if scalar.elements else None
        return self._sizes.setdefault(dim, scalar) if isinstance(dim, Symbolic) else scalar

    def scalar(self, size: Size) -> Value:
        return self.constant(size) if isinstance(size, int) else size

    def vector(self, sizes: Sequence[Size]) -> Value:
        numbers = [size for size in sizes if isinstance(size, int)]
        return self.constant(numbers) if len(numbers) == len(sizes) else self.op("Pack", *sizes)

    def arithmetic(self, op: str, a: Size, b: Size) -> Size:
        """AddV2, Sub, Mul, FloorDiv, Maximum or Minimum of sizes, simplified so that more sizes are known."""
        if op in ("AddV2", "Mul", "Maximum", "Minimum") and isinstance(a, int):
            a, b = b, a
        if same(b, {"AddV2": 0, "Sub": 0, "Mul": 1, "FloorDiv": 1}.get(op, a)):
            return a
        if op == "Sub" and same(a, b):
            return 0
        if op == "Sub" and isinstance(a, Value) and a.node.op == "AddV2":
            first, second = (self.as_size(term) for term in a.node.inputs)
            for term, other in ((first, second), (second, first)):
                if same(term, b) or (isinstance(b, Value) and same(term, self.local(b))):
                    return other
        is_extent = isinstance(a, Value) and a.elements and isinstance(a.elements[0], Symbolic)
        if is_extent and same(b, 0) and op in ("Maximum", "Minimum"):
            return a if op == "Maximum" else 0
        return self.as_size(self.op(op, a, b))

    def add(self, a: Size, b: Size) -> Size:
        return self.arithmetic("AddV2", a, b)

    def subtract(self, a: Size, b: Size) -> Size:
        return self.arithmetic("Sub", a, b)

    def product(self, sizes: Sequence[Size]) -> Size:
        result: Size = 1
        for size in sizes:
            result = self.arithmetic("Mul", result, size)
        return result

    def reshape(self, value: Value, sizes: Sequence[Size]) -> Value:
        if value.node.op == "Reshape":
            value = value.node.inputs[0]
        if value.rank == len(sizes) and all(map(same, self.sizes(value), sizes)):
            return value
        if sum(isinstance(size, Value) for size in sizes) == 1 and not any(same(size, 0) for size in sizes):
            sizes = [-1 if isinstance(size, Value) else size for size in sizes]
        return self.op("Reshape", value, self.vector(sizes))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        return value if list(order) == sorted(order) else self.op("Transpose", value, self.constant(order))

    def range(self, size: Size) -> Value:
        return self.constant(np.arange(size)) if isinstance(size, int) else self.op("Range", 0, size, 1)
