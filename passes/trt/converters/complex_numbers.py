"""complex64 tensors, which an engine holds as two float32 tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from passes.ir import DType, Node
from passes.ops import traits
from passes.trt.converters.binary import angle
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, natural
from passes.trt.network.registry import ON_COMPLEX, Arithmetic, Unsupported, converter, converters, require

COMPLEX = (DType.COMPLEX64,)
# These do to the real parts what they do to the imaginary ones.
_PART_BY_PART = frozenset(
    {*traits.ADD, *traits.IDENTITY}
    | set(
        """AddN BroadcastTo Concat ConcatV2 EnsureShape ExpandDims Fill Gather GatherNd GatherV2 Mean
        MirrorPad Neg Pack Pad PadV2 Reshape ReverseV2 Roll Select SelectV2 Slice Split SplitV Squeeze
        StridedSlice Sub Sum Tile Transpose Unpack ZerosLike""".split()  # noqa: SIM905
    )
)


class Complex(Operand):
    """A tensor of complex numbers. `imaginary` is None where it is known to be zero."""

    def __init__(self, real: Operand, imaginary: Operand | None = None) -> None:
        super().__init__(real.net, np.dtype(np.complex64), real.shape, natural(real.rank), None)
        self.real = real
        self.imaginary = imaginary

    @classmethod
    def of(cls, x: Operand) -> Complex:
        """A constant, or a real operand, in this form."""
        if isinstance(x, Complex):
            return x
        if x.array is None or x.dtype.kind != "c":
            return cls(x.net.cast(x, np.float32))
        real, imaginary = (x.net.constant(part, np.float32) for part in (x.array.real, x.array.imag))
        return cls(real, imaginary if x.array.imag.any() else None)

    @property
    def parts(self) -> tuple[Operand, Operand]:
        if self.imaginary is None:
            return self.real, self.net.broadcast_to(
                self.net.constant(0, np.float32), self.net.sizes(self.real)
            )
        return self.real, self.imaginary

    def apply(self, function: Callable[[Operand], Operand]) -> Complex:
        """The function must map zero to zero."""
        return Complex(function(self.real), None if self.imaginary is None else function(self.imaginary))

    def conjugate(self) -> Complex:
        return Complex(self.real, None if self.imaginary is None else -self.imaginary)

    def times(
        self, other: Complex, product: Callable[[Operand, Operand], Operand] = Operand.__mul__
    ) -> Complex:
        if other.imaginary is None:
            return self.apply(lambda part: product(part, other.real))
        if self.imaginary is None:
            return other.apply(lambda part: product(self.real, part))
        (a, b), (c, d) = self.parts, other.parts
        return Complex(product(a, c) - product(b, d), product(a, d) + product(b, c))

    def magnitude(self) -> Operand:
        """Scaled by the larger part, since the squares could overflow or underflow."""
        net = self.net
        a, b = (net.unary("ABS", part) for part in self.parts)
        larger = net.binary("MAX", a, b)
        scale = net.where(net.equal(larger, 0), 1, larger)
        x, y = a / scale, b / scale
        is_infinite = net.unary("ISINF", a) | net.unary("ISINF", b)
        return net.where(is_infinite, math.inf, net.unary("SQRT", x * x + y * y) * scale)


@converter("Complex", dtypes=[DType.FLOAT32, *COMPLEX], arithmetic=Arithmetic.WIDE)
def from_parts(net: Net, node: Node, real: Operand, imaginary: Operand) -> Operand:
    if real.rank == imaginary.rank and node.inputs[0].shape == node.inputs[1].shape:
        return Complex(real, imaginary)
    # Each is broadcast to the other's shape.
    yes, no = net.constant(True), net.constant(False)
    return Complex(net.where(yes, real, imaginary), net.where(no, real, imaginary))


@converter("Real", "Imag", "ComplexAbs", "Angle", "Conj", dtypes=COMPLEX, arithmetic=Arithmetic.WIDE)
def of_one_number(net: Net, node: Node, x: Operand) -> Operand:
    z = Complex.of(x)
    match node.op:
        case "Real":
            return z.real
        case "Imag":
            return z.parts[1]
        case "Angle":
            return angle(net, node, *reversed(z.parts))
    return z.conjugate() if node.op == "Conj" else z.magnitude()


@converter(ON_COMPLEX, dtypes=COMPLEX)
def ordinary_op(net: Net, node: Node, *operands: Operand) -> Any:
    function = converters()[node.op].function
    net.float_type = np.dtype(np.float32)
    given = [Complex.of(x) if v.dtype in COMPLEX else x for x, v in zip(operands, node.inputs)]
    if node.op in ("Shape", "ShapeN", "Size", "Rank"):
        return function(net, node, *(x.real if isinstance(x, Complex) else x for x in given))
    if node.op not in _PART_BY_PART:
        return _arithmetic(net, node, [Complex.of(x) for x in given])
    real, imaginary = (
        function(net, node, *(x.parts[side] if isinstance(x, Complex) else x for x in given))
        for side in (0, 1)
    )
    if isinstance(real, Operand):
        return Complex(real, imaginary)
    return [Complex(a, b) if v.dtype in COMPLEX else a for a, b, v in zip(real, imaginary, node.outputs)]


def _arithmetic(net: Net, node: Node, operands: Sequence[Complex]) -> Operand:
    z, other = operands[0], operands[-1]
    match node.op:
        case "Cast":
            types = {node.inputs[0].dtype, node.output.dtype}
            require(types <= {DType.FLOAT32, DType.INT32, *COMPLEX}, "it casts between such types")
            return z if node.output.dtype in COMPLEX else z.real
        case "Mul" | "Square":
            return z.times(other)
        case "RealDiv" | "Div" if other.imaginary is None:
            return z.apply(lambda part: part / other.real)
        case "RealDiv" | "Div":
            size = other.magnitude()
            return z.times(other.conjugate().apply(lambda part: part / size)).apply(lambda part: part / size)
        case "Exp":
            size, phase = net.unary("EXP", z.real), z.parts[1]
            return Complex(size * net.unary("COS", phase), size * net.unary("SIN", phase))
    raise Unsupported("it computes in complex64")
