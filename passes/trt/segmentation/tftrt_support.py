"""Which nodes TF-TRT can convert."""

from passes.ir import DType, Node
from passes.trt.network.registry import require

_TYPES = (DType.BOOL, DType.INT8, DType.FLOAT16, DType.FLOAT32, DType.INT32)
# The pure ops for which TensorFlow 2.17 has a TF-TRT converter.
_OPS = """
    Abs Acos Acosh Add AddN AddV2 ArgMax ArgMin Asin Asinh Atan Atanh AvgPool AvgPool3D BatchMatMul
    BatchMatMulV2 BiasAdd Cast Ceil ClipByValue CombinedNonMaxSuppression ConcatV2 Conv2D Conv2DBackpropInput
    Conv3D Conv3DBackpropInputV2 Cos Cosh DataFormatVecPermute DepthToSpace DepthwiseConv2dNative Div Einsum
    Elu Equal Erf Exp ExpandDims FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Fill Floor FloorDiv
    FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 GatherV2 Greater GreaterEqual Identity IdentityN
    LeakyRelu Less LessEqual Log LogSoftmax LogicalAnd LogicalNot LogicalOr MatMul Max MaxPool MaxPool3D
    Maximum Mean Min Minimum Mul Neg OnesLike Pack Pad Pow Prod QuantizeAndDequantizeV2
    QuantizeAndDequantizeV3 Range RealDiv Reciprocal Relu Relu6 Reshape ResizeBilinear ResizeNearestNeighbor
    Round Rsqrt Select SelectV2 Selu Shape Sigmoid Sign Sin Sinh Slice Snapshot Softmax Softplus Softsign
    SpaceToDepth Split Sqrt Square SquaredDifference Squeeze StopGradient StridedSlice Sub Sum Tan Tanh Tile
    TopKV2 Transpose Unpack ZerosLike
"""
_CONVERTIBLE = frozenset(_OPS.split())


def require_convertible(node: Node) -> None:
    """Raises Unsupported. One op that TF-TRT lacks would send its whole segment down the native path."""
    require(node.op in _CONVERTIBLE, "TF-TRT has no converter for it")
    for value in (*node.inputs, *node.outputs):
        require(value.tensor is not None or value.dtype in _TYPES, f"TF-TRT has no {value.dtype}")
