"""Products of matrices, and other ops on the last two axes."""

import math

import numpy as np

from passes.ir import Array, Node
from passes.ops import traits
from passes.ops.einsum import parse_equation
from passes.ops.numerics import MAX_MULTIPLICATIONS, add_up, approximate_kernel, scalar, zero
from passes.ops.registry import PartialShape, kernel, require, shape_rule
from passes.ops.reproducibility import require_reproducible
from passes.ops.sizes import (
    Size,
    add,
    array_of,
    broadcast_shapes,
    elements_of,
    same_shape,
    same_size,
    shape_of,
    with_rank,
)


def _transposes(node: Node) -> tuple[bool, bool]:
    first, second = (
        ("adj_x", "adj_y") if node.op in traits.BATCH_MATRIX_PRODUCT else ("transpose_a", "transpose_b")
    )
    return node.attr(first), node.attr(second)


@shape_rule("MatMul", "SparseMatMul", "_FusedMatMul", *traits.BATCH_MATRIX_PRODUCT)
def matmul_shape(node: Node) -> PartialShape:
    a, b = (
        shape_of(value) if node.op in traits.BATCH_MATRIX_PRODUCT else with_rank(value, 2)
        for value in node.inputs[:2]
    )
    flip_a, flip_b = _transposes(node)
    same_size(a[-2 if flip_a else -1], b[-1 if flip_b else -2])
    batch = same_shape([a[:-2], b[:-2]]) if node.op == "BatchMatMul" else broadcast_shapes(a[:-2], b[:-2])
    return (*(batch or ()), a[-1 if flip_a else -2], b[-2 if flip_b else -1])


@approximate_kernel("MatMul", *traits.BATCH_MATRIX_PRODUCT)
def matmul(node: Node, a: Array, b: Array) -> Array:
    require(min(a.ndim, b.ndim) >= 2 and a.dtype == node.output.dtype.numpy, "the operands are invalid")
    require(node.op != "MatMul" or a.ndim == b.ndim == 2, "the operands are not matrices")
    require(node.op != "BatchMatMul" or a.shape[:-2] == b.shape[:-2], "the batches differ")
    a, b = (x.swapaxes(-1, -2) if flip else x for x, flip in zip((a, b), _transposes(node)))
    batch = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
    require_reproducible(
        batch * math.prod(a.shape[-2:]) * b.shape[-1] <= MAX_MULTIPLICATIONS, "it would take too long"
    )
    return add_up(np.matmul, a, b)


def _label_sizes(node: Node, shapes: list[tuple[Size, ...]]) -> dict[str, Size]:
    equation = parse_equation(node.attr("equation"), tuple(map(len, shapes)))
    sizes: dict[str, Size] = {}
    for labels, shape in zip(equation.inputs, shapes):
        for label, size in zip(labels, shape):
            if label not in sizes:
                sizes[label] = size
            elif label in equation.broadcast:
                (sizes[label],) = broadcast_shapes((sizes[label],), (size,)) or (None,)
            else:
                sizes[label] = same_size(sizes[label], size)
    return sizes


@shape_rule("Einsum")
def einsum_shape(node: Node) -> PartialShape:
    text = node.attr("equation")
    terms = text.partition("->")[0].split(",")
    shapes = [
        shape_of(value) if "." in term else with_rank(value, len(term))
        for term, value in zip(terms, node.inputs, strict=True)
    ]
    sizes = _label_sizes(node, shapes)
    return tuple([sizes[label] for label in parse_equation(text, tuple(map(len, shapes))).output])


@approximate_kernel("Einsum")
def einsum(node: Node, *operands: Array) -> Array:
    require(len(operands) <= 2, "there are too many operands")
    sizes = _label_sizes(node, [x.shape for x in operands]).values()
    work = math.prod(size for size in sizes if isinstance(size, int))
    require_reproducible(work <= MAX_MULTIPLICATIONS, "it would take too long")
    equation = str(parse_equation(node.attr("equation"), tuple(x.ndim for x in operands)))
    return add_up(lambda *arrays: np.einsum(equation, *arrays), *operands)


@shape_rule(
    "Cholesky",
    "Cross",
    "MatrixBandPart",
    "MatrixInverse",
    "MatrixSetDiag",
    "MatrixSetDiagV2",
    "MatrixSetDiagV3",
)
def unchanged_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


@kernel("MatrixBandPart")
def band_part(node: Node, x: Array, lower: Array, upper: Array) -> Array:
    (rows, columns), below, above = x.shape[-2:], scalar(lower), scalar(upper)
    require(x.size and below <= rows and above <= columns, "the band is wider than the matrix")
    distance = np.arange(rows)[:, None] - np.arange(columns)
    return np.where(
        ((below < 0) | (distance <= below)) & ((above < 0) | (-distance <= above)), x, zero(x.dtype)
    )


def _diagonals(node: Node) -> tuple[int, int]:
    """The offsets of the lowest and the highest diagonal."""
    offsets = array_of(node.inputs[1]).reshape(-1).tolist() if len(node.inputs) > 1 else [0]
    return offsets[0], offsets[-1]


@shape_rule("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_shape(node: Node) -> PartialShape:
    (low, high), (*batch, length) = _diagonals(node), shape_of(node.inputs[0])
    batch = batch if low == high else batch[:-1]
    given = [elements_of(size)[0] for size in node.inputs[2:4]] or [-1, -1]
    if given == [-1, -1]:
        return (*batch, *[add(length, max(-high, low, 0))] * 2)
    least = add(length, -min(high, 0)), add(length, max(low, 0))
    # The size that is left out depends on whether the other one is, if that is not known.
    sizes = [
        size if size != -1 else None if None in given else smallest for size, smallest in zip(given, least)
    ]
    return (*batch, *sizes)


@kernel("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(node: Node, x: Array, *settings: Array) -> Array:
    require(x.size, "the operand is empty")
    require([scalar(each) for each in settings[:3]] in ([], [0, -1, -1]), "it is no square's main diagonal")
    padding = settings[3].reshape(()) if settings else zero(x.dtype)
    return np.where(np.eye(x.shape[-1], dtype=bool), x[..., None], padding)


@kernel("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(node: Node, x: Array, diagonal: Array, offset: Array | None = None) -> Array:
    require(offset is None or scalar(offset) == 0, "the diagonal is not the main one")
    require(x.size and diagonal.shape == x.diagonal(0, -2, -1).shape, "the diagonal has the wrong shape")
    result, positions = x.copy(), np.arange(diagonal.shape[-1])
    result[..., positions, positions] = diagonal
    return result


@shape_rule("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_shape(node: Node) -> PartialShape:
    (low, high), (*batch, rows, columns) = _diagonals(node), shape_of(node.inputs[0])
    a, b = add(rows, min(high, 0)), add(columns, -max(low, 0))
    length = min(a, b) if isinstance(a, int) and isinstance(b, int) else a if a == b else None
    return (*batch, length) if low == high else (*batch, high - low + 1, length)


@kernel("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(node: Node, x: Array, *settings: Array) -> Array:
    require(x.size, "the operand is empty")
    require(not settings or scalar(settings[0]) == 0, "the diagonal is not the main one")
    return x.diagonal(0, -2, -1)


@shape_rule("Diag")
def diag_shape(node: Node) -> PartialShape:
    return shape_of(node.inputs[0]) * 2


@shape_rule("DiagPart")
def diag_part_shape(node: Node) -> PartialShape:
    sizes = shape_of(node.inputs[0])
    return sizes[: len(sizes) // 2]


@shape_rule("MatrixDeterminant", "LogMatrixDeterminant")
def determinant_shape(node: Node) -> list[PartialShape]:
    return [shape_of(node.inputs[0])[:-2]] * len(node.outputs)


@shape_rule("MatrixSolve", "MatrixTriangularSolve")
def solve_shape(node: Node) -> PartialShape:
    matrix, right = map(shape_of, node.inputs)
    return (*(broadcast_shapes(matrix[:-2], right[:-2]) or ()), *right[-2:])
