"""The pass that finds segments."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from passes.formats import origin_of
from passes.ir import DType, Graph, Model, Node
from passes.manager import Context, Pipeline, register_pass
from passes.trt.conversion.advice import flag_advice
from passes.trt.conversion.native import negligible_segments
from passes.trt.conversion.report import ConversionSection
from passes.trt.fusions.float_sizes import emulate_float_sizes
from passes.trt.plugins.tiled_loops import outline_tiled_suppression
from passes.trt.segmentation import checks  # noqa: F401
from passes.trt.segmentation.grouping import find_independent
from passes.trt.segmentation.search import find_subgraphs
from passes.trt.segmentation.segments import MIN_SIZE, merge_all, note_native, outline, segments
from passes.trt.segmentation.support import SupportChecker
from passes.trt.segmentation.tftrt_support import require_convertible


@register_pass("outline-segments")
@dataclass(frozen=True)
class OutlineSegments:
    """Move each set of ops that TensorRT can compute into a function of its own, and call it from there.

    A segment of fewer than `min-size` nodes stays as it is. `exclude-nodes` takes shell patterns.
    Independent segments of one stage merge, with `merge-independent`. Where TensorFlow is needed anyway, a
    segment with less than `min-share` of the arithmetic stays native. It runs `defer-checks` first.
    `for-tftrt` leaves out what TF-TRT cannot convert. The loops of `tf.image.non_max_suppression_padded`
    become a call of their own, which a built-in kernel serves. Float64 sizes are emulated in int64.

    Example: `Unique(Relu(MatMul(x, w) + b))` becomes `Unique(PartitionedCall(x, f=graphpass_segment_0))`.
    """

    min_size: int = MIN_SIZE
    exclude_ops: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()
    for_tftrt: bool = False
    min_share: float = 0.01
    merge_independent: bool = True

    def run(self, model: Model, context: Context) -> None:
        for name in _unmatched(model, self.exclude_ops, self.exclude_nodes):
            context.note(f"excluding {name!r} has no effect: nothing in the optimized model matches it")
        context.section(ConversionSection).next_step = flag_advice(model)
        if not self.for_tftrt:
            context.run(Pipeline.built_in("defer-checks"), model)
            emulate_float_sizes(model, context, DType.FLOAT64)
            for call in outline_tiled_suppression(model):
                context.fired("outline-nms-loop", call.name)
        checker = SupportChecker(
            self.exclude_ops, self.exclude_nodes, require_convertible if self.for_tftrt else None
        )
        subgraphs, refusals = find_subgraphs(model, checker, self.min_size)
        note_native(model, refusals)
        for segment in outline(model, subgraphs):
            context.fired("outline", segment.name)
        for segment in merge_all(model, _independent(model) if self.merge_independent else []):
            context.fired("merge-independent", segment.name)
        for segment in negligible_segments(model, self.min_share):
            segment.dissolve(
                "its segment has too little of the arithmetic to be worth a call from TensorFlow"
            )


def _independent(model: Model) -> list[list[Node]]:
    calls: dict[Graph, set[Node]] = {}
    for segment in segments(model):
        calls.setdefault(segment.call.graph, set()).add(segment.call)
    # Callers of a bare graph may fetch one output, and feed only what that needs.
    is_bare = model.origin is None or origin_of(model).saved_model is None
    return [
        group
        for graph, each in calls.items()
        if len(each) > 1
        for group in find_independent(graph, each, is_bare)
    ]


def _unmatched(model: Model, ops: Collection[str], patterns: Collection[str]) -> list[str]:
    """A mistyped name, or one that the pipeline has folded away, must not pass in silence."""
    nodes = [node for graph in model.graphs for node in graph] if ops or patterns else []
    present = {node.op for node in nodes}
    unmatched = [op for op in ops if op not in present]
    return unmatched + [each for each in patterns if not any(fnmatchcase(node.name, each) for node in nodes)]
