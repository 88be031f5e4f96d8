"""Ops that make, read, write or keep the diagonals of matrices."""

import math
from dataclasses import dataclass

import numpy as np

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size, Term
from passes.trt.network.registry import ANY_TYPE, NUMBERS, converter, require


@dataclass(frozen=True)
class _Band:
    """The diagonals from `high` down to `low`, packed into rows as long as the longest of them."""

    low: int
    high: int
    # Where the shorter superdiagonals and subdiagonals lie in their rows.
    align: str

    @classmethod
    def of(cls, node: Node, offsets: Operand | None) -> "_Band":
        given = [0] if offsets is None else offsets.constant("k").reshape(-1).tolist()
        require(len(given) in (1, 2) and given[0] <= given[-1], "k is malformed")
        return cls(given[0], given[-1], node.attr("align", "LEFT_LEFT"))

    @property
    def count(self) -> int:
        return self.high - self.low + 1

    def longest(self, net: Net, rows: Size, columns: Size) -> Size:
        return net.minimum(rows + min(self.high, 0), columns - max(self.low, 0))

    def indent(self, net: Net, offset: Operand, rows: Size, columns: Size) -> Term:
        """Where the diagonal of each offset starts in its row."""
        if self.count == 1 or "RIGHT" not in self.align:
            return 0
        length = net.binary(
            "MIN", net.binary("MIN", offset, 0) + rows, columns - net.binary("MAX", offset, 0)
        )
        slack = self.longest(net, rows, columns) - length
        if self.align == "RIGHT_RIGHT":
            return slack
        return net.where(offset > -1 if self.align == "RIGHT_LEFT" else offset < 1, slack, 0)


def _grid(net: Net, rows: Size, columns: Size) -> tuple[Operand, Operand]:
    """The row and the column of each element of a matrix, shaped to broadcast."""
    return net.expand_dims(net.iota(rows, np.int64), [1]), net.iota(columns, np.int64)


def _pick(net: Net, x: Operand, row: Operand, column: Operand, is_valid: Operand, otherwise: Term) -> Operand:
    """`x[..., row, column]` where that is valid."""
    *batch, rows, columns = net.sizes(x)
    flat = net.reshape(x, [*batch, rows * columns])
    return net.where(is_valid, net.take(flat, net.where(is_valid, row * columns + column, 0), -1), otherwise)


def _spread(net: Net, band: _Band, diagonals: Operand, rows: Size, columns: Size, otherwise: Term) -> Operand:
    """Matrices with those diagonals."""
    row, column = _grid(net, rows, columns)
    offset = column - row
    is_in_band = (offset > band.low - 1) & (offset < band.high + 1)
    packed = net.expand_dims(diagonals, [diagonals.rank - 1]) if band.count == 1 else diagonals
    position = net.binary("MIN", row, column) + band.indent(net, offset, rows, columns)
    return _pick(net, packed, band.high - offset, position, is_in_band, otherwise)


@converter("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", dtypes=ANY_TYPE)
def make(net: Net, node: Node, diagonals: Operand, *settings: Operand) -> Operand:
    band = _Band.of(node, settings[0] if settings else None)
    require(diagonals.rank > (band.count > 1), "the rank is too low")
    length = net.size(diagonals, -1)
    least = length - min(band.high, 0), length + max(band.low, 0)
    given = [net.as_sizes(x, "the matrix's shape")[0] for x in settings[1:3]] or [-1, -1]
    # With neither size given, the matrix is square.
    square = net.maximum(*least)
    rows, columns = (
        _or_else(net, own, _or_else(net, other, square, smallest), own)
        for own, other, smallest in zip(given, reversed(given), least)
    )
    return _spread(net, band, diagonals, rows, columns, settings[3] if settings else 0)


def _or_else(net: Net, size: Size, if_unset: Size, if_set: Size) -> Size:
    if isinstance(size, int):
        return if_unset if size < 0 else if_set
    return net.where(size < 0, net.vector([if_unset]), if_set)


@converter("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", dtypes=ANY_TYPE)
def write(net: Net, node: Node, x: Operand, diagonals: Operand, offsets: Operand | None = None) -> Operand:
    band = _Band.of(node, offsets)
    require(x.rank >= 2 and diagonals.rank == x.rank - (band.count == 1), "the ranks are wrong")
    return _spread(net, band, diagonals, net.size(x, -2), net.size(x, -1), x)


@converter("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", dtypes=ANY_TYPE)
def read(net: Net, node: Node, x: Operand, offsets: Operand | None = None, padding: Term = 0) -> Operand:
    require(x.rank >= 2, "the input is not a matrix")
    band, (rows, columns) = _Band.of(node, offsets), net.sizes(x)[-2:]
    index, position = _grid(net, band.count, band.longest(net, rows, columns))
    offset = band.high - index
    position = position - band.indent(net, offset, rows, columns)
    row, column = position - net.binary("MIN", offset, 0), position + net.binary("MAX", offset, 0)
    packed = _pick(net, x, row, column, (position > -1) & (row < rows) & (column < columns), padding)
    return net.squeeze(packed, [x.rank - 2]) if band.count == 1 else packed


@converter("Diag", dtypes=NUMBERS)
def make_tensor(net: Net, node: Node, x: Operand) -> Operand:
    sizes = net.sizes(x)
    return net.reshape(make(net, node, net.reshape(x, [math.prod(sizes)])), sizes * 2)


@converter("DiagPart", dtypes=NUMBERS)
def read_tensor(net: Net, node: Node, x: Operand) -> Operand:
    sizes = net.sizes(x)[: x.rank // 2]
    return net.reshape(read(net, node, net.reshape(x, [math.prod(sizes)] * 2)), sizes)


@converter("MatrixBandPart", dtypes=ANY_TYPE)
def keep_band(net: Net, node: Node, x: Operand, lower: Operand, upper: Operand) -> Operand:
    require(x.rank >= 2, "the input is not a matrix")
    rows, columns = (net.iota(net.size(x, axis), lower.dtype) for axis in (-2, -1))
    below = net.expand_dims(rows, [1]) - columns
    return net.where((~(lower < 0) & (below > lower)) | (~(upper < 0) & (-below > upper)), 0, x)
