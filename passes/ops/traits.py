"""What kind of op each op is. A pattern takes any of these in place of names: `Op(traits.ADD, "a", "b")`."""

__all__ = [
    "ADD",
    "BATCH_MATRIX_PRODUCT",
    "CONVOLUTION",
    "CONVOLUTION_2D",
    "ELEMENTWISE",
    "IDENTITY",
    "MATRIX_PRODUCT",
    "PASS_THROUGH",
    "TRANSPOSED_CONVOLUTION",
]

# The one output is the one input.
PASS_THROUGH = ("Identity", "Snapshot", "StopGradient", "PreventGradient")
# Each output is the input at its position.
IDENTITY = (*PASS_THROUGH, "IdentityN")

ADD = ("Add", "AddV2")

BATCH_MATRIX_PRODUCT = ("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
MATRIX_PRODUCT = ("MatMul", *BATCH_MATRIX_PRODUCT)

CONVOLUTION_2D = ("Conv2D", "DepthwiseConv2dNative")
CONVOLUTION = (*CONVOLUTION_2D, "Conv3D")
TRANSPOSED_CONVOLUTION = ("Conv2DBackpropInput", "Conv3DBackpropInputV2")

# Correctly rounded, or not rounded at all.
EXACT_ELEMENTWISE = frozenset(
    """Abs Add AddN AddV2 Cast Ceil Equal Floor Greater GreaterEqual Identity IsFinite IsInf IsNan LeakyRelu
    Less LessEqual LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul Neg NotEqual RealDiv Relu Relu6 Round
    SelectV2 Sign Square SquaredDifference Sub""".split()  # noqa: SIM905
)
# TensorFlow approximates these one way in its vector loop and another in the elements left over.
APPROXIMATE_ELEMENTWISE = frozenset(
    """Cos Elu Erf Erfc Exp Expm1 Log Log1p Pow Reciprocal Rsqrt Selu Sigmoid Sin Softplus Softsign Sqrt
    Tanh""".split()  # noqa: SIM905
)
# Each element of the result depends on the operands' elements at its position, after broadcasting.
ELEMENTWISE = EXACT_ELEMENTWISE | APPROXIMATE_ELEMENTWISE
