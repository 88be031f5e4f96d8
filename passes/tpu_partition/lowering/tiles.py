"""XLA's ops that cut a tensor or a variable into padded tiles and join them again."""

from collections.abc import Sequence

from passes.ir import Graph, Node, Value
from passes.manager import Builder
from passes.tpu_partition.edits import hand_on, refusal
from passes.tpu_partition.layout import Layout
from passes.tpu_partition.variables import ASSIGN, read_each

_READ_AND_SPLIT, _JOIN_AND_ASSIGN = "ReadVariableXlaSplitND", "AssignVariableXlaConcatND"


def lower_tile_ops(graph: Graph) -> None:
    for node in graph.find("XlaSplitND", _READ_AND_SPLIT):
        build, whole = Builder(node), node.inputs[0]
        layout, paddings = _tiling(node, "num_splits", len(node.outputs))
        if node.op == _READ_AND_SPLIT:
            (whole,) = read_each(build, [whole], node.output.dtype, node.control_inputs)
        if any(paddings):
            whole = build.op("Pad", whole, build.constant([[0, size] for size in paddings]))
        hand_on(node, layout.cut(build, whole))
    for node in graph.find("XlaConcatND"):
        hand_on(node, [_joined(node, node.inputs)])
    for node in graph.find(_JOIN_AND_ASSIGN):
        graph.rewrite(node, ASSIGN, [node.inputs[0], _joined(node, node.inputs[1:])])


def _joined(node: Node, tiles: Sequence[Value]) -> Value:
    build = Builder(node)
    layout, paddings = _tiling(node, "num_concats", len(tiles))
    whole = layout.join(build, tiles)
    if not any(paddings):
        return whole
    size = build.op("Sub", build.op("Shape", whole), build.constant(paddings))
    return build.op("Slice", whole, build.constant([0] * len(paddings)), size)


def _tiling(node: Node, key: str, count: int) -> tuple[Layout, list[int]]:
    pieces, paddings = list(node.attr(key)), list(node.attr("paddings"))
    layout = Layout.of(pieces)
    if min(pieces, default=1) < 1 or layout.shard_count != count:
        raise refusal(node, f"{key} {pieces} does not fit its {count} tiles")
    if paddings and (len(paddings) != len(pieces) or min(paddings) < 0):
        raise refusal(node, f"paddings {paddings} does not fit {key} {pieces}")
    return layout, paddings
