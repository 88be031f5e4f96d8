"""Each op's kernel and shape rule against TensorFlow, on the same generated operands."""

import inspect
import zlib

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import settings

from passes.ir import DType, Model, ShapeAttr, Tensor
from passes.ir.opdefs import find_op
from passes.ir.shape import static
from passes.ops import CannotEvaluate, evaluate, has_kernel, infer_shapes
from passes.ops.evaluation import is_approximate
from passes.ops.numerics import kind
from passes.ops.registry import kernel, load_families, shape_rule
from tests.ops import array_cases, layer_cases, math_cases, sparse_cases  # noqa: F401
from tests.ops.draw import CASES, Draw
from tests.ops.facts import assert_facts_hold

EXAMPLES = 2 * settings().max_examples
MORE_EXAMPLES = {"StridedSlice": 20, "Reshape": 5, "Cast": 10, "Einsum": 3}
ULPS = 8
# Their error is relative to the terms, which may cancel.
SUMS = {
    "AddN",
    "Dequantize",
    "Mean",
    "Range",
    "AvgPool",
    "AvgPool3D",
    "LinSpace",
    "ScatterNd",
    "Sum",
    *(op for op in CASES if op.startswith("TensorScatter") or "Segment" in op or "Bincount" in op),
}
PRODUCTS = {"BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Conv2D", "Conv3D", "Einsum", "MatMul"}
PRODUCTS |= {"SparseTensorDenseMatMul"}
DATA_DEPENDENT = """
    DecodeJpeg DecodePng DecodeRaw
    DecodeWav DynamicPartition ListDiff NonMaxSuppressionV3 ParseExample SegmentSum SparseFillEmptyRows
    RaggedRange SegmentMax SegmentMean SegmentMin SegmentProd SparseSegmentMean SparseSegmentSqrtN
    SparseSegmentSum StringSplit Unique UniqueWithCounts Where
    NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionWithOverlaps
"""


class Example:
    def __init__(self, op, index):
        self.op, self.draw = op, Draw(op, [zlib.crc32(op.encode()), index])
        self.operands = CASES[op](self.draw)
        self.attrs = self.operands.pop() if isinstance(self.operands[-1], dict) else {}
        arrays = [np.asarray(x) for x in tf.nest.flatten(self.operands)]
        self.dtypes = [DType(tf.as_dtype(x.dtype).as_datatype_enum) for x in arrays]
        # TensorFlow's quantized types are records of one integer.
        self.arrays = [x[x.dtype.names[0]] if x.dtype.names else x for x in arrays]

    def run_in_tensorflow(self):
        """None if it raises."""
        function = getattr(tf.raw_ops, self.op)
        # Some operands have other names in Python than in the op's definition.
        names = inspect.signature(function).parameters
        operands = tf.nest.map_structure(tf.constant, self.operands)
        try:
            results = function(**dict(zip(names, operands)), **self.attrs)
        except tf.errors.OpError:
            return None
        return [np.asarray(x.numpy(), x.dtype.as_numpy_dtype) for x in tf.nest.flatten(results)]

    def node(self, hide=False):
        """With `hide`, some operands are placeholders of which less is known."""
        graph = Model().graph
        graph.model.header.versions.producer = 2000
        inputs = [
            self._operand(graph, *each, hide and self.draw.chance(0.6))
            for each in zip(self.arrays, self.dtypes)
        ]
        attrs = {key: self._attr(key, value) for key, value in self.attrs.items()}
        if self.op == "Squeeze":
            attrs["squeeze_dims"] = attrs.pop("axis")
        for arg, operand in zip(find_op(self.op).inputs, self.operands):
            if arg.number_attr:
                attrs[arg.number_attr] = len(operand)
        node = graph.add(self.op, inputs, attrs)
        infer_shapes(graph)
        return node

    def _operand(self, graph, array, dtype, is_hidden):
        if not is_hidden:
            return graph.add("Const", attrs={"dtype": dtype, "value": Tensor.of(array, dtype)}).output
        sizes = [None if self.draw.chance() else size for size in array.shape]
        shape = ShapeAttr.of(sizes if self.draw.chance(0.9) else None)
        return graph.add("Placeholder", attrs={"dtype": dtype, "shape": shape}).output

    def _attr(self, key, value):
        kind = find_op(self.op).attr_types.get(key, "")
        convert = (
            ShapeAttr.of
            if "shape" in kind
            else (lambda t: DType(t.as_datatype_enum))
            if "type" in kind
            else None
        )
        if convert is None:
            return value
        return [convert(item) for item in value] if kind.startswith("list") else convert(value)

    def __repr__(self):
        return f"{self.op}({self.operands}, {self.attrs})"


def assert_same_result(example, got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape), example
    if kind(got) != "f":
        np.testing.assert_array_equal(got, want, err_msg=repr(example))
        return
    epsilon, got, want = float(ml_dtypes.finfo(got.dtype).eps), got.astype(float), want.astype(float)
    if not is_approximate(example.node()):
        np.testing.assert_array_equal(got, want, err_msg=repr(example))
        assert (np.signbit(got) == np.signbit(want))[~np.isnan(got)].all(), example
        return
    sizes = [np.abs(x.astype(float)).sum(where=np.isfinite(x)) for x in example.arrays if kind(x) == "f"]
    terms = sum(sizes) if example.op in SUMS else np.prod(sizes) if example.op in PRODUCTS else 0
    np.testing.assert_allclose(got, want, ULPS * epsilon, epsilon * terms, err_msg=repr(example))


def check_kernel(example, wanted):
    """Returns whether the kernel gave an answer."""
    node = example.node()
    try:
        results = evaluate(node, example.arrays)
    except CannotEvaluate:
        return False
    assert wanted is not None, f"TensorFlow rejects {example}"
    for got, want in zip(results, wanted, strict=True):
        assert_same_result(example, got, want)
    return True


def check_shapes(example, wanted, hide):
    """Returns whether every size is known."""
    node = example.node(hide)
    try:
        assert_facts_hold(dict(zip([*node.inputs, *node.outputs], [*example.arrays, *wanted], strict=True)))
    except AssertionError as error:
        raise AssertionError(f"{example} with {[value.shape for value in node.inputs]}") from error
    return static(node.output.shape) is not None


@pytest.mark.parametrize("op", sorted(CASES))
def test_agrees_with_tensorflow(op):
    answered = succeeded = sized = 0
    for index in range(EXAMPLES * MORE_EXAMPLES.get(op, 1) if has_kernel(op) else EXAMPLES // 2):
        example = Example(op, index)
        wanted = example.run_in_tensorflow()
        answered += has_kernel(op) and check_kernel(example, wanted)
        if wanted is not None:
            succeeded += 1
            sized += check_shapes(example, wanted, hide=False)
            check_shapes(example, wanted, hide=True)
    assert succeeded
    assert not has_kernel(op) or answered >= succeeded / 5
    assert op in DATA_DEPENDENT.split() or sized >= succeeded / 3


@pytest.mark.parametrize(
    ("op", "a", "b"),
    [("FloorDiv", np.float32(1.2e-38), np.float32(-9)), ("Pow", np.float64(5.4), np.float64(67.35))],
)
def test_a_kernel_declines_where_tensorflow_flushes_or_loses_digits(op, a, b):
    graph = Model().graph
    inputs = [graph.add("Placeholder", attrs={"dtype": DType.of(x.dtype)}).output for x in (a, b)]
    with pytest.raises(CannotEvaluate):
        evaluate(graph.add(op, inputs), [np.asarray(a), np.asarray(b)])


def test_every_kernel_is_compared_and_has_a_shape_rule():
    load_families()
    assert set(kernel) <= set(CASES)
    assert set(kernel) <= set(shape_rule)


def test_rules_name_real_ops():
    load_families()
    # That one was TensorFlow 1's, in contrib.
    assert [op for op in shape_rule if find_op(op) is None] == ["FusedConv2DBiasActivation"]
