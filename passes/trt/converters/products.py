"""Matrix products."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from passes.ir import DType, Node
from passes.ir.shape import Symbolic, product
from passes.ops import traits
from passes.trt.converters.attention import is_safe_with_one_row
from passes.trt.network import workarounds
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import BYTES, FLOATS, Arithmetic, converter, require

# Stand for the axes under an ellipsis; TensorFlow's own labels are letters.
_ELLIPSIS_LABELS = "01234567"


def _swapped(net: Net, x: Operand, wanted: bool) -> Operand:
    return net.transpose(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if wanted else x


@converter("MatMul", arithmetic=Arithmetic.PRODUCT)
def matmul(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    require(a.rank == b.rank == 2, "the operands are not matrices")
    a, b = _swapped(net, a, node.attr("transpose_a")), _swapped(net, b, node.attr("transpose_b"))
    return _product(net, node, a, b)


@converter(*traits.BATCH_MATRIX_PRODUCT, arithmetic=Arithmetic.PRODUCT)
def batch_matmul(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    types = {value.dtype for value in (*node.inputs, node.output)}
    require(min(a.rank, b.rank) >= 2, "an operand has fewer than 2 dimensions")
    a, b = _swapped(net, a, node.attr("adj_x")), _swapped(net, b, node.attr("adj_y"))
    if node.output.dtype is DType.INT32 and all(value.dtype in BYTES for value in node.inputs):
        return _product_of_bytes(net, node, a, b)
    require(len(types) == 1 and node.output.dtype in FLOATS, "its types are mixed or not floating")
    return _product(net, node, a, b)


def _product(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    if a.rank == b.rank == 2 and workarounds.TWIN_PRODUCTS.applies and _has_twin(net, node, b):
        # With a batch axis it gets a kernel of another kind.
        return net.squeeze(net.matmul(net.expand_dims(a, [0]), b), [0])
    return net.product(a, b, is_safe_with_one_row=is_safe_with_one_row(node))


def _has_twin(net: Net, node: Node, b: Operand) -> bool:
    """Whether an earlier product with such a matrix counts its rows by another formula: `8 * n`, not `n`."""
    size = product(node.output.shape or ())
    if not isinstance(size, Symbolic):
        return False
    formula = size.factor, len(size.unknowns)
    return net.row_formulas.setdefault((b.dtype, b.shape), formula) != formula


def _product_of_bytes(net: Net, node: Node, a: Operand, b: Operand) -> Operand:
    """Exact: bytes fit TF32, and the terms are summed in runs whose totals fit float32."""
    run = 2**24 // math.prod(128 if value.dtype is DType.INT8 else 256 for value in node.inputs)
    depth = a.shape[-1] or b.static_size(-2, "the inner dimension")

    def partial_sum(start: int) -> Operand:
        size = min(run, depth - start)
        return net.matmul(net.slice_axis(a, -1, start, size), net.slice_axis(b, -2, start, size))

    sums = list(map(partial_sum, range(0, depth, run)))
    apart = [net.copied(x, -1) for x in sums] if workarounds.PRODUCT_TO_INTEGER.applies else sums
    total = functools.reduce(operator.add, (net.cast(x, np.int32) for x in apart))
    # The cast back to float32 that usually follows needs no integers.
    total.casts[sums[0].dtype] = functools.reduce(operator.add, sums)
    return total


@converter("Einsum", arithmetic=Arithmetic.PRODUCT)
def einsum(net: Net, node: Node, *operands: Operand) -> Operand:
    """As sums, transposes and one matrix product, in which TensorRT recognizes attention."""
    terms, result = _labels(node.attr("equation"), operands)
    require(all(len(set(term)) == len(term) for term in (*terms, result)), "it takes or makes a diagonal")
    reduced = []
    for index, (x, term) in enumerate(zip(operands, terms)):
        elsewhere = result + "".join(terms[:index] + terms[index + 1 :])
        alone = [axis for axis, label in enumerate(term) if label not in elsewhere]
        reduced.append((net.reduce("SUM", x, alone), "".join(label for label in term if label in elsewhere)))
    y, labels = reduced[0] if len(reduced) == 1 else _contract(net, node, *reduced[0], *reduced[1], result)
    return _arranged(net, y, labels, result)


def _labels(equation: str, operands: Sequence[Operand]) -> tuple[list[str], str]:
    """One label for each axis of each operand, and of the result."""
    inputs, _, result = equation.replace(" ", "").partition("->")
    terms, broadcast = [], ""
    for term, x in zip(inputs.split(","), operands, strict=True):
        hidden = _ELLIPSIS_LABELS[len(_ELLIPSIS_LABELS) - (x.rank - len(term) + 3) :] if "..." in term else ""
        terms.append(term.replace("...", hidden))
        broadcast = max(broadcast, hidden, key=len)
        require(len(terms[-1]) == x.rank, "the equation does not suit the ranks")
    require("..." in result or not broadcast, "the equation drops its ellipsis")
    return terms, result.replace("...", broadcast)


def _arranged(net: Net, x: Operand, labels: str, wanted: str) -> Operand:
    return net.transpose(x, [labels.index(label) for label in wanted])


def _contract(
    net: Net, node: Node, a: Operand, left: str, b: Operand, right: str, result: str
) -> tuple[Operand, str]:
    batch = "".join(label for label in result if label in left and label in right)
    summed = "".join(label for label in left if label not in result)
    rows = "".join(label for label in left if label not in right)
    columns = "".join(label for label in right if label not in left)
    a, b = _arranged(net, a, left, batch + rows + summed), _arranged(net, b, right, batch + summed + columns)
    # Against a plain matrix, leading rows can stay as batch axes, which saves two reshapes.
    spare = max(len(rows) - 1, 0) if not batch else 0
    first = _as_matrices(net, a, len(batch) + spare, len(rows) - spare)
    y = _product(net, node, first, _as_matrices(net, b, len(batch), len(summed)))
    if len(rows) - spare != 1 or len(columns) != 1:
        free = [*net.sizes(a)[len(batch) : len(batch + rows)], *net.sizes(b)[len(batch + summed) :]]
        y = net.reshape(y, [*net.sizes(y)[: len(batch)], *free])
    return y, batch + rows + columns


def _as_matrices(net: Net, x: Operand, kept: int, first: int) -> Operand:
    """Keep `kept` axes, merge the next `first` into one, and the rest into another."""
    if first == 1 and x.rank == kept + 2:
        return x
    sizes = net.sizes(x)
    return net.reshape(
        x, [*sizes[:kept], math.prod(sizes[kept : kept + first]), math.prod(sizes[kept + first :])]
    )
