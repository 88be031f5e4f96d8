"""The pass that finds segments."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from passes.ir import Model
from passes.manager import Context, register_pass
from passes.trt.plugins.tiled_loops import outline_tiled_suppression
from passes.trt.segmentation.search import find_subgraphs
from passes.trt.segmentation.segments import MIN_SIZE, note_native, outline
from passes.trt.segmentation.support import SupportChecker
from passes.trt.segmentation.tftrt_support import require_convertible


@register_pass("outline-segments")
@dataclass(frozen=True)
class OutlineSegments:
    """Move each set of ops that TensorRT can compute into a function of its own, and call it from there.

    A segment of fewer than `min-size` nodes stays as it is. `exclude-nodes` takes shell patterns.
    `for-tftrt` leaves out what TF-TRT cannot convert. The loops of `tf.image.non_max_suppression_padded`
    become a call of their own, which a built-in kernel serves.

    Example: `Unique(Relu(MatMul(x, w) + b))` becomes `Unique(PartitionedCall(x, f=graphpass_segment_0))`.
    """

    min_size: int = MIN_SIZE
    exclude_ops: tuple[str, ...] = ()
    exclude_nodes: tuple[str, ...] = ()
    for_tftrt: bool = False

    def run(self, model: Model, context: Context) -> None:
        for name in _unmatched(model, self.exclude_ops, self.exclude_nodes):
            context.note(f"excluding {name!r} has no effect: nothing in the optimized model matches it")
        for call in () if self.for_tftrt else outline_tiled_suppression(model):
            context.fired("outline-nms-loop", call.name)
        checker = SupportChecker(
            self.exclude_ops, self.exclude_nodes, require_convertible if self.for_tftrt else None
        )
        subgraphs, refusals = find_subgraphs(model, checker, self.min_size)
        note_native(model, refusals)
        for segment in outline(model, subgraphs):
            context.fired("outline", segment.name)


def _unmatched(model: Model, ops: Collection[str], patterns: Collection[str]) -> list[str]:
    """A mistyped name, or one that the pipeline has folded away, must not pass in silence."""
    nodes = [node for graph in model.graphs for node in graph] if ops or patterns else []
    present = {node.op for node in nodes}
    unmatched = [op for op in ops if op not in present]
    return unmatched + [each for each in patterns if not any(fnmatchcase(node.name, each) for node in nodes)]
