"""Ops that pick elements by index."""

from collections.abc import Sequence

from passes.ir import Node
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand, Size
from passes.trt.network.registry import ANY_TYPE, BYTES, INTEGERS, Arithmetic, converter, require


def require_in_range(indices: Operand, sizes: Sequence[int | None]) -> None:
    """Decline constant indices that TensorFlow would reject. With several sizes, they are the last axis."""
    if indices.array is not None and sizes:
        for column, size in zip(indices.array.reshape(-1, len(sizes)).T, sizes):
            require(
                (column >= 0).all() and (size is None or (column < size).all()), "an index is out of range"
            )


def clamped(net: Net, indices: Operand, sizes: Sequence[Size]) -> Operand:
    """Indices that are safe to write through, since an engine runs before the model's checks are made.

    With several sizes, they are the last axis.
    """
    if indices.array is not None:
        return indices
    last = net.cast(net.vector([size - 1 for size in sizes]), indices.dtype)
    return net.binary("MAX", net.binary("MIN", indices, last), 0)


def _not_negative(net: Net, indices: Operand, sizes: Sequence[int | None]) -> Operand:
    """A gather gives zero out of range, but is undefined for a negative index into a dynamic size."""
    is_safe = indices.array is not None or indices.is_size or None not in sizes
    return indices if is_safe else net.binary("MAX", indices, 0)


@converter("GatherV2", "Gather", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def gather(net: Net, node: Node, x: Operand, indices: Operand, axis: Operand | None = None) -> Operand:
    along, batch = x.axis(0 if axis is None else axis.constant("the axis").item()), node.attr("batch_dims", 0)
    batch += indices.rank if batch < 0 else 0
    require(0 <= batch <= min(along, indices.rank), "the batch dimensions do not suit the axis")
    require_in_range(indices, [x.shape[along]])
    indices = _not_negative(net, indices, [x.shape[along]])
    if x.array is not None and node.inputs[0].dtype in BYTES:
        # This is exact, and halves a table of quantized embeddings.
        x = net.cast(x, "float16")
    if batch == 0:
        return net.take(x, indices, along)
    # The gathered axis must follow the batch axes; those that were between go back there afterwards.
    x = net.transpose(x, [*range(batch), along, *range(batch, along), *range(along + 1, x.rank)])
    y = _gather_nd(net, x, net.expand_dims(indices, [indices.rank]), batch)
    end = indices.rank + along - batch
    return net.transpose(
        y, [*range(batch), *range(indices.rank, end), *range(batch, indices.rank), *range(end, y.rank)]
    )


@converter("GatherNd", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def gather_nd(net: Net, node: Node, x: Operand, indices: Operand) -> Operand:
    depth = indices.static_size(-1, "the length of an index")
    require(0 < depth <= x.rank, "an index is empty or too long")
    require(node.attr("bad_indices_policy", "") != "IGNORE", "it ignores indices that are out of range")
    require_in_range(indices, x.shape[:depth])
    return _gather_nd(net, x, _not_negative(net, indices, x.shape[:depth]), 0)


def _gather_nd(net: Net, x: Operand, indices: Operand, batch: int) -> Operand:
    mode = net.trt.GatherMode.ND
    return net.result(
        net.add("gather_v2", net.tensor(x), net.tensor(indices), mode, num_elementwise_dims=batch)
    )


@converter("ReverseSequence", dtypes=ANY_TYPE, arithmetic=Arithmetic.NONE)
def reverse_sequence(net: Net, node: Node, x: Operand, lengths: Operand) -> Operand:
    batch, sequence = x.position(node.attr("batch_dim")), x.position(node.attr("seq_dim"))
    require(batch != sequence and lengths.rank == 1, "the axes or the lengths are malformed")
    lengths = clamped(net, lengths, [net.size(x, node.attr("seq_dim")) + 1])
    layer = net.add(
        "reverse_sequence", net.held(x), net.tensor(lengths), batch_axis=batch, sequence_axis=sequence
    )
    return net.result(layer, x.layout)


@converter("DataFormatVecPermute", dtypes=INTEGERS, arithmetic=Arithmetic.NONE)
def permute_by_format(net: Net, node: Node, x: Operand) -> Operand:
    source, target = node.attr("src_format"), node.attr("dst_format")
    length = x.static_size(0, "the input's length")
    if length == len(source) - 2:
        source, target = (text.replace("N", "").replace("C", "") for text in (source, target))
    require(length == len(source) and sorted(source) == sorted(target), "the formats do not suit the input")
    return net.take(x, net.constant([source.index(letter) for letter in target], "int32"), 0)


@converter("DataFormatDimMap", dtypes=INTEGERS, arithmetic=Arithmetic.NONE)
def map_axes_by_format(net: Net, node: Node, x: Operand) -> Operand:
    source, target = node.attr("src_format"), node.attr("dst_format")
    table = net.constant([target.index(letter) for letter in source], x.dtype)
    return net.take(table, x - x // len(source) * len(source), 0)
