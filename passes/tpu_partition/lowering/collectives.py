"""Ops that act across replicas, as plain ops on the copies of a cluster."""

import functools
from collections.abc import Sequence

import numpy as np

from passes.ir import Array, Node, Value
from passes.manager import Builder
from passes.tpu_partition.edits import hand_on, make_constant, refusal
from passes.tpu_partition.lowering.constants import shared_constant
from passes.tpu_partition.markers import COLLECTIVES

REPLICA_ID = "XlaReplicaId"
EXCHANGES = COLLECTIVES | {"XlaAllReduce", "XlaReduceScatter"}

_REDUCTIONS = {"Mul": "Mul", "Min": "Minimum", "Max": "Maximum"}


def lower_collective(copies: Sequence[Node]) -> None:
    """`copies` is the same node in each replica."""
    first = copies[0]
    if first.op == REPLICA_ID:
        for replica, node in enumerate(copies):
            make_constant(node, replica)
        return
    if first.attr("mode", "CrossReplica") != "CrossReplica":
        raise refusal(
            first, "it acts across the cores of a replica, which only manual sharding can tell apart"
        )
    # The exchange waits for every replica, so each operand takes on its node's control edges.
    operands = [_operand(node) for node in copies]
    results: dict[int, Value] = {}
    if first.op == "CollectivePermute":
        sources = _sources(copies)
        for replica, node in enumerate(copies):
            is_target = replica in sources
            results[replica] = (
                operands[sources[replica]] if is_target else Builder(node).op("ZerosLike", operands[replica])
            )
    else:
        exchange = _all_to_all if first.op == "AllToAll" else _reduce
        for group in _groups(copies):
            results |= zip(group, exchange(copies[group[0]], [operands[replica] for replica in group]))
    for replica, node in enumerate(copies):
        dropped = [value.node for value in node.inputs]
        hand_on(node, [results[replica]])
        node.graph.remove_if_unused(dropped)


def _operand(node: Node) -> Value:
    if not node.control_inputs:
        return node.inputs[0]
    name = f"{node.name}/operand"
    return node.graph.add("Identity", node.inputs[:1], name=name, control_inputs=node.control_inputs).output


def _constant_input(copies: Sequence[Node], position: int, meaning: str) -> Array:
    values = [node.inputs[position] for node in copies]
    if (constant := shared_constant(values)) is None:
        raise refusal(copies[0], f"its {meaning} must be a constant, and {values[0].name} is not")
    return constant


def _groups(copies: Sequence[Node]) -> list[list[int]]:
    node, replicas = copies[0], len(copies)
    table = _constant_input(copies, 1, "group_assignment")
    if table.size == 0:
        return [list(range(replicas))]
    if (
        table.ndim != 2
        or table.size != replicas
        or not np.array_equal(np.sort(table, None), np.arange(replicas))
    ):
        listed = np.array2string(table, separator=",", threshold=64).replace("\n", "")
        raise refusal(
            node, f"its groups {listed} must be a matrix that lists each of {replicas} replicas once"
        )
    groups: list[list[int]] = table.tolist()
    return groups


def _sources(copies: Sequence[Node]) -> dict[int, int]:
    """Whose value each target gets."""
    node, replicas = copies[0], len(copies)
    pairs = _constant_input(copies, 1, "source_target_pairs")
    if pairs.shape[1:] != (2,) or len(pairs) > replicas:
        raise refusal(
            node, f"its source_target_pairs have the shape {list(pairs.shape)}, for {replicas} replicas"
        )
    if not all(len(set(side.tolist()) & set(range(replicas))) == len(pairs) for side in pairs.T):
        raise refusal(node, f"its pairs {pairs.tolist()} need distinct sources and targets below {replicas}")
    return {target: source for source, target in pairs.tolist()}


def _reduce(node: Node, operands: list[Value]) -> Sequence[Value]:
    build, kind, count = Builder(node), node.attr("reduce_op", "Add"), len(operands)
    if kind in _REDUCTIONS:
        total = functools.reduce(functools.partial(build.op, _REDUCTIONS[kind]), operands)
    else:
        total = build.op("AddN", *operands) if count > 1 else operands[0]
    if kind == "Mean":
        total = build.op("Div", total, build.constant(count, total.dtype))
    if node.op != "XlaReduceScatter":
        return [total] * count
    axis = int(_constant_input([node], 2, "scatter_dimension"))
    return build.multi_op("Split", build.constant(axis), total, num_split=count)


def _all_to_all(node: Node, operands: list[Value]) -> Sequence[Value]:
    build, count, shape = Builder(node), node.attr("split_count"), node.inputs[0].shape
    split_axis, concat_axis = node.attr("split_dimension"), node.attr("concat_dimension")
    if count != len(operands):
        raise refusal(node, f"split_count is {count}, but a group has {len(operands)} replicas")
    if shape is not None and not all(0 <= axis < len(shape) for axis in (split_axis, concat_axis)):
        raise refusal(node, f"it splits axis {split_axis} and joins axis {concat_axis} at rank {len(shape)}")
    if shape is not None and isinstance(size := shape[split_axis], int) and size % count:
        raise refusal(node, f"split_count {count} does not divide the size {size} of axis {split_axis}")
    if count == 1:
        return operands
    pieces = [build.multi_op("Split", build.constant(split_axis), each, num_split=count) for each in operands]
    return [build.op("ConcatV2", *received, build.constant(concat_axis)) for received in zip(*pieces)]
