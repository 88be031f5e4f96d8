"""The shapes of TPU ops. None has a kernel: they are lowered, never folded."""

from collections.abc import Sequence

from passes.ir import Dim, DType, Node, Shape, ShapeAttr, Value
from passes.ir.shape import product, quotient
from passes.ops.registry import CannotEvaluate, PartialShape, shape_rule


def held_shape(value: Value) -> PartialShape:
    """The shape of a tensor or, for a handle, of its variable."""
    if value.dtype is not DType.RESOURCE:
        return value.shape
    return None if value.handle is None else value.handle[1].dims


def _pieces(node: Node, count: int, rank: int) -> list[int]:
    """Into how many pieces each axis is cut. Entries of `partition_dims` past the rank are copies."""
    if node.op.endswith("V2"):
        pieces = list(node.attr("partition_dims")[:rank]) or [1] * rank
    else:
        pieces = [count if axis == node.attr("partition_dim") else 1 for axis in range(rank)]
        if not -1 <= node.attr("partition_dim") < rank:
            raise CannotEvaluate("the partitioned axis is out of range")
    if len(pieces) < rank or min(pieces, default=1) < 1:
        raise CannotEvaluate("the tiling does not fit the tensor")
    return pieces


def _agreed(shapes: Sequence[PartialShape]) -> PartialShape:
    """What holds for every one of the shapes."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes) or len({len(shape) for shape in known}) != 1:
        return None
    return tuple(dims[0] if len(set(dims)) == 1 else None for dims in zip(*known))


def _set_held_shape(node: Node, shape: PartialShape) -> PartialShape:
    if node.output.dtype is not DType.RESOURCE:
        return shape
    handle = node.inputs[0].handle
    node.output.handle = None if handle is None else (handle[0], ShapeAttr.of(shape))
    return ()


@shape_rule("TPUPartitionedInput", "TPUPartitionedInputV2")
def partitioned_input_shape(node: Node) -> PartialShape:
    shard = _agreed([held_shape(value) for value in node.inputs])
    if shard is None:
        return _set_held_shape(node, None)
    pieces = _pieces(node, len(node.inputs), len(shard))
    return _set_held_shape(node, tuple(None if d is None else product([d, n]) for d, n in zip(shard, pieces)))


@shape_rule("TPUPartitionedOutput", "TPUPartitionedOutputV2")
def partitioned_output_shapes(node: Node) -> list[PartialShape]:
    whole, count = node.inputs[0].shape, len(node.outputs)
    if whole is None:
        return []
    return [tuple(map(quotient, whole, _pieces(node, count, len(whole))))] * count


@shape_rule("TPUReplicatedInput")
def replicated_input_shape(node: Node) -> PartialShape:
    return _set_held_shape(node, _agreed([held_shape(value) for value in node.inputs]))


@shape_rule("TPUReplicatedOutput")
def replicated_output_shapes(node: Node) -> list[PartialShape]:
    shape, count = node.inputs[0].shape, len(node.outputs)
    # Inside a cluster, one symbol stands for another size in each replica.
    return [shape if count == 1 else _without_symbols(shape)] * count


def _without_symbols(shape: Shape | None) -> PartialShape:
    return ShapeAttr.of(shape).dims


@shape_rule("XlaSharding", "CrossReplicaSum", "CollectivePermute")
def same_shape_as_operand(node: Node) -> PartialShape:
    return node.inputs[0].shape


@shape_rule("AllToAll")
def all_to_all_shape(node: Node) -> PartialShape:
    if (shape := node.inputs[0].shape) is None:
        return None
    count, split, concat = (node.attr(key) for key in ("split_count", "split_dimension", "concat_dimension"))
    dims: list[Dim | None] = list(shape)
    dims[concat] = joined = product([shape[concat], count])
    dims[split] = quotient(joined if split % len(shape) == concat % len(shape) else shape[split], count)
    return tuple(dims)


@shape_rule("TPUOrdinalSelector")
def ordinal_shape(node: Node) -> PartialShape:
    return (None,)


@shape_rule("TPUCompilationResult", "XlaReplicaId")
def scalar_shape(node: Node) -> PartialShape:
    return ()


@shape_rule("InfeedDequeue", "OutfeedDequeue", "OutfeedDequeueV2")
def dequeued_shape(node: Node) -> PartialShape:
    dims: PartialShape = node.attr("shape").dims
    return dims


@shape_rule("InfeedDequeueTuple", "OutfeedDequeueTuple", "OutfeedDequeueTupleV2")
def dequeued_shapes(node: Node) -> list[PartialShape]:
    return [shape.dims for shape in node.attr("shapes")]
