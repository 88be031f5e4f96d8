"""Ops that work on each element alone, whatever its position."""

# Correctly rounded or not rounded at all.
EXACT = frozenset(
    """Abs Add AddN AddV2 Cast Ceil Equal Floor Greater GreaterEqual Identity IsFinite IsInf IsNan LeakyRelu
    Less LessEqual LogicalAnd LogicalNot LogicalOr Maximum Minimum Mul Neg NotEqual RealDiv Relu Relu6 Round
    SelectV2 Sign Square SquaredDifference Sub""".split()  # noqa: SIM905
)
# TensorFlow approximates these one way in its vector loop and another in the elements left over.
APPROXIMATE = frozenset(
    """Cos Elu Erf Erfc Exp Expm1 Log Log1p Pow Reciprocal Rsqrt Selu Sigmoid Sin Softplus Softsign Sqrt
    Tanh""".split()  # noqa: SIM905
)
