"""The pipeline that runs unless another is asked for."""

from passes.manager import register_pipeline

register_pipeline(
    "default",
    "prune,inline,repeat(remove-identities,fold-shapes,fold-constants,simplify-control,cse,"
    "simplify-layout,simplify-reshapes,simplify-slices,simplify-joins,merge-dilations,"
    "fold-scales,merge-pads,simplify-arithmetic,prune)",
    "Every rewrite that keeps results, repeated until none applies.",
)
