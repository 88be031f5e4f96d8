"""Fewer and larger matrix products."""

from collections.abc import Callable

import numpy as np

from passes.ir import Array, Model, Node, Value
from passes.ir.shape import static
from passes.ir.traversal import ancestors
from passes.manager import (
    Builder,
    Const,
    Context,
    Declined,
    Either,
    Op,
    Outcome,
    apply_rules,
    register_pass,
    rule,
)
from passes.ops import traits

_Projection = tuple[Node, Array, Array]
_TRANSPOSES = ("transpose_a", "transpose_b", "adj_x", "adj_y")
_FLAT = Op(
    "MatMul", Op("Reshape", "x", "_"), Const("kernel"), single_use=True, transpose_a=False, transpose_b=False
)


_BIASED = Op("BiasAdd", _FLAT, "bias", single_use=True, data_format="NHWC")


@register_pass("engine-batch-dense")
@rule(Op("Reshape", Either(_FLAT, _BIASED), "_"))
def dense_without_reshapes(build: Builder, x: Value, kernel: Array, bias: Value | None = None) -> Outcome:
    """A product of flattened rows becomes a batched one, which needs no reshapes.

    Example: `Reshape(MatMul(Reshape(x), w))`, as Tensordot writes it, becomes `BatchMatMulV2(x, w)`.
    """
    if not x.shape or len(x.shape) < 3 or x.shape[-1] != kernel.shape[0]:
        return None
    if build.node.output.shape != (*x.shape[:-1], kernel.shape[1]):
        return None
    product = build.op("BatchMatMulV2", x, build.constant(kernel))
    return product if bias is None else build.op("BiasAdd", product, bias)


@register_pass("engine-early-bias")
@rule(
    Op(
        traits.ADD,
        Op(
            "Reshape",
            Op(traits.BATCH_MATRIX_PRODUCT, name="product", single_use=True),
            "shape",
            single_use=True,
        ),
        Const("bias"),
    )
)
def bias_before_reshape(build: Builder, product: Node, shape: Value, bias: Array) -> Outcome:
    """A bias moves before the reshape that splits a projection into heads, where its product absorbs it.

    Example: `Reshape(x @ w) + b` becomes `Reshape(BiasAdd(x @ w, b))`.
    """
    heads = static((build.node.output.shape or ())[-bias.ndim :])
    reshaped = next(value for value in build.node.inputs if value.tensor is None)
    if heads != bias.shape or reshaped.shape != build.node.output.shape or not product.output.shape:
        return None
    if product.output.shape[-1] != bias.size:
        return None
    return build.op("Reshape", build.op("BiasAdd", product.output, build.constant(bias.reshape(-1))), shape)


@register_pass("engine-late-bias")
@rule(
    Op(
        "Reshape",
        Op("BiasAdd", Op("MatMul", name="product"), "bias", single_use=True, data_format="NHWC"),
        "shape",
    )
)
def bias_after_reshape(build: Builder, product: Node, bias: Value, shape: Value) -> Outcome:
    """A bias moves past the reshape that gives rows their batch axis back, to the sum that follows.

    TensorRT then adds both within the next kernel, such as a layer norm's, and copies nothing.

    Example: `Reshape(BiasAdd(x @ w, b)) + y` becomes `BiasAdd(Reshape(x @ w), b) + y`.
    """
    restored, users = static(build.node.output.shape), build.node.output.users
    if not restored or len(restored) < 3 or restored[-1] != (product.output.shape or (None,))[-1]:
        return None
    if not any(user.op in traits.ADD for user in users):
        return None
    return build.op("BiasAdd", build.op("Reshape", product.output, shape), bias)


def _projection(node: Node, x: Value) -> _Projection | None:
    """For a product of `x` with a constant matrix: its last node, the matrix and the bias."""
    if node.op not in traits.MATRIX_PRODUCT or any(node.attr(flag, False) for flag in _TRANSPOSES):
        return None
    kernel, users = node.inputs[1].constant, node.output.users
    if node.inputs[0] is not x or kernel is None or kernel.ndim != 2 or not node.output.has_one_use:
        return None
    if not kernel.dtype == x.dtype.numpy == node.output.dtype.numpy:
        return None
    is_biased = users[0].op == "BiasAdd" and users[0].attr("data_format") == "NHWC"
    bias = users[0].inputs[1].constant if is_biased else None
    return (
        (node, kernel, np.zeros(kernel.shape[1], kernel.dtype)) if bias is None else (users[0], kernel, bias)
    )


def _head_reshape(part: Value) -> tuple[Node, int, int] | None:
    """Its only reader, if that reshapes the last axis to [heads, depth] of a rank 4 tensor; those sizes."""
    if not part.has_one_use or (reshape := part.users[0]).op != "Reshape" or not part.shape:
        return None
    sizes = static((reshape.output.shape or ())[2:])
    if reshape.inputs[0] is not part or not sizes or len(sizes) != 2 or 0 in sizes:
        return None
    return (reshape, sizes[0], sizes[1]) if sizes[0] * sizes[1] == part.shape[-1] else None


@register_pass("engine-merge-siblings")
@rule(Op(traits.BATCH_MATRIX_PRODUCT, "x", Const()))
def merge_sibling_products(build: Builder, x: Value) -> Outcome:
    """Products of one input with constant weights, such as query, key and value, become one.

    Example: `x @ q + a` and `x @ k + b` become `SplitV(x @ [q, k] + [a, b])`.
    """
    siblings = _siblings(build.node, x, lambda end: end.op == "BiasAdd")
    return _merge(build, x, siblings) if siblings else None


def _siblings(product: Node, x: Value, accepts: Callable[[Node], bool]) -> list[_Projection]:
    """The projections of `x` whose last nodes are accepted, if there are several and `product` is one."""
    found = {node: each for node in x.users if (each := _projection(node, x)) and accepts(each[0])}
    return list(found.values()) if product in found and len(found) > 1 else []


def _merge(build: Builder, x: Value, siblings: list[_Projection]) -> Outcome:
    ends, kernels, biases = zip(*siblings)
    op = "MatMul" if build.node.op == "MatMul" else "BatchMatMulV2"
    merged = build.op(op, x, build.constant(np.concatenate(kernels, axis=1)))
    if (bias := np.concatenate(biases)).any():
        merged = build.op("BiasAdd", merged, build.constant(bias))
    widths = [len(bias) for bias in biases]
    parts = build.multi_op(
        "SplitV", merged, build.constant(widths), build.constant(-1), num_split=len(widths)
    )
    for end, part in zip(ends, parts):
        build.graph.replace(end, part)
    return True


@rule(Op(traits.MATRIX_PRODUCT, "x", Const()))
def merge_head_projections(build: Builder, x: Value) -> Outcome:
    siblings = _siblings(build.node, x, lambda end: _head_reshape(end.output) is not None)
    return _merge(build, x, siblings) if siblings else None


@rule("SplitV|Split")
def slice_heads_before_transposing(build: Builder) -> Outcome:
    inputs, parts = build.node.inputs, build.node.outputs
    x, axis = (inputs[1], inputs[0]) if build.node.op == "Split" else (inputs[0], inputs[2])
    found = [each for part in parts if (each := _head_reshape(part))]
    if len(found) != len(parts) or len(parts) < 2 or not x.shape or axis.constant is None:
        return None
    reshapes, heads, depths = zip(*found)
    if axis.constant.item() not in (-1, len(x.shape) - 1) or len(set(depths)) > 1:
        return None
    # The parts have equal numbers of rows, so if their batches or their lengths are equal, both are.
    if not any(len({node.output.shape[at] for node in reshapes}) == 1 for at in (0, 1)):
        return Declined("the parts may be reshaped to different lengths")
    wanted = reshapes[0].inputs[1]
    last = np.array([sum(heads), depths[0]], wanted.dtype.numpy)
    if wanted.constant is not None:
        shape = build.constant(np.concatenate([wanted.constant[:2], last]))
    elif build.node in ancestors([wanted.node], stop_at=lambda node: node is x.node):
        return Declined("the new shape is computed from one of the parts")
    else:
        leading = build.op("Slice", wanted, build.constant([0]), build.constant([2]))
        shape = build.op("ConcatV2", leading, build.constant(last), build.constant(0))
    together = build.op("Reshape", x, shape)
    pieces = build.multi_op(
        "SplitV", together, build.constant(heads), build.constant(2), num_split=len(heads)
    )
    for node, piece in zip(reshapes, pieces):
        build.graph.replace(node, piece)
    return True


@register_pass("engine-slice-heads")
def slice_heads(model: Model, context: Context) -> None:
    """Query, key and value are one product, reshaped into heads and sliced, which attention reads in place.

    Example: three `Reshape(x @ w, [B, S, H, D])` become slices of one `[B, S, 3H, D]`.
    """
    apply_rules(model, [merge_head_projections, slice_heads_before_transposing], context)


@register_pass("engine-joint-heads")
@rule("SplitV|Split")
def transpose_heads_together(build: Builder) -> Outcome:
    """Query, key and value are cut apart only after one kernel has put the heads of all three first.

    Example: three `Transpose(Reshape(part))` after a `SplitV` become one before it.
    """
    # Split takes its axis first.
    x, parts = build.node.inputs[1 if build.node.op == "Split" else 0], build.node.outputs
    sizes = static((x.shape or ())[1:])
    if not sizes or len(sizes) != 2 or not all(part.has_one_use for part in parts):
        return None
    reshapes = [part.users[0] for part in parts]
    shapes = [static((node.output.shape or ())[1:]) or () for node in reshapes if node.op == "Reshape"]
    if [len(shape) for shape in shapes] != [3] * len(parts):
        return None
    (length, width), depth, heads = sizes, shapes[0][2], [shape[1] for shape in shapes]
    wanted = [(length, count * depth) for count in heads]
    if [(part.shape or ())[1:] for part in parts] != wanted or sum(heads) * depth != width or 0 in sizes:
        return None
    if any(shape[::2] != (length, depth) for shape in shapes):
        return None

    def swapped(value: Value, *dims: int) -> Value:
        reshaped = build.op("Reshape", value, build.constant([-1, *dims]))
        return build.op("Transpose", reshaped, build.constant([0, 2, 1, 3]))

    # Without this reshape, the transpose would only be noted in the layout and happen after the split.
    rows = build.op(
        "Reshape", swapped(x, length, sum(heads), depth), build.constant([-1, sum(heads), length * depth])
    )
    pieces = build.multi_op("SplitV", rows, build.constant(heads), build.constant(1), num_split=len(heads))
    for node, piece, count in zip(reshapes, pieces, heads):
        build.graph.replace(node, swapped(piece, count, length, depth))
    return True
