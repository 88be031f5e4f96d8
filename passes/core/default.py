"""The pipeline that runs unless another is asked for."""

from passes.manager import register_pipeline

# Cheap passes that shrink the graph go first, so that the others have less to read.
_CLEAN = "inline,remove-identities,simplify-control,prune"
_FOLD = "fold-shapes,fold-constants,cse,simplify-branches,simplify-functions"
_ALGEBRA = (
    "simplify-layout,simplify-reshapes,simplify-slices,simplify-joins,merge-dilations,"
    "ungroup-convolutions,fold-scales,merge-pads,simplify-arithmetic"
)
# Functions merge last, because a shared function can no longer be fitted to one caller.
_SETTLE = f"repeat{{max-rounds=30}}({_CLEAN},{_FOLD},{_ALGEBRA},hoist-invariants)"

register_pipeline(
    "default",
    f"freeze-variables,prune,repeat({_SETTLE},merge-functions)",
    "Every rewrite that keeps results, repeated until none applies.",
)
