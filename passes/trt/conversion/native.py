"""What serves the nodes that no engine holds, and what that means for small segments."""

from collections import Counter
from typing import Literal

from passes.execute.schedule import NeedsTensorFlow
from passes.ir import Model, Node
from passes.ir.semantics import FUNCTIONAL
from passes.ops import infer_shapes
from passes.ops.flops import flop_count
from passes.trt.plugins import plugin
from passes.trt.segmentation.search import is_native_work, is_segment, running_nodes
from passes.trt.segmentation.segments import Segment, segments
from passes.trt.serving.host_steps import host_step

Runner = Literal["kernel", "host", "tensorflow"]

# A segment is dropped only if it would be negligible even with sequences or images this long.
_GENEROUS_LENGTH = 64
# Together, the dropped segments have at most this many times the share that each may have.
_MOST_DROPPED = 5


def runner_of(node: Node) -> Runner:
    """A CUDA kernel between the engines, NumPy on the host, or TensorFlow."""
    if plugin.find(node) is not None:
        return "kernel"
    if node.op in FUNCTIONAL or node.op in ("Switch", "Merge") or node.op in node.graph.model.functions:
        return "host"
    try:
        host_step(node)
    except NeedsTensorFlow:
        return "tensorflow"
    return "host"


def negligible_segments(model: Model, min_share: float) -> list[Segment]:
    """Those not worth a call from TensorFlow, which costs more than a small segment's own work."""
    found = segments(model)
    if len(found) < 2:
        return []
    for graph in model.graphs:
        infer_shapes(graph)
    runs, drops = Counter[Node](), Counter[Node]()
    for outputs in [tuple(each.outputs.values()) for each in model.signatures.values()] or [
        model.graph.outputs
    ]:
        nodes = list(running_nodes(model, outputs))
        calls = list(filter(is_segment, nodes))
        runs.update(calls)
        if not any(is_native_work(node) and runner_of(node) == "tensorflow" for node in nodes):
            continue
        limit, dropped = min_share * sum(map(flop_count, calls)), 0
        flops = {call: flop_count(call, _GENEROUS_LENGTH) for call in calls}
        for call in sorted(calls, key=flops.__getitem__):
            if flops[call] < limit and (dropped := dropped + flops[call]) < _MOST_DROPPED * limit:
                drops[call] += 1
    return [segment for segment in found if 0 < drops[segment.call] == runs[segment.call]]
