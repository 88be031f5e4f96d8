"""The pipeline that runs unless another is asked for."""

from passes.ir import Model
from passes.manager import register_condition, register_pipeline

# Cheap passes that shrink the graph go first, so that the others have less to read.
_CLEAN = "inline,remove-identities,simplify-control,prune"
_FOLD = "fold-shapes,fold-constants,cse,fold-checks,remove-dropout,simplify-branches,simplify-functions"
_ALGEBRA = (
    "simplify-layout,simplify-reshapes,simplify-slices,simplify-joins,merge-dilations,"
    "ungroup-convolutions,fold-scales,merge-pads,simplify-arithmetic"
)
# Functions merge last, because a shared function can no longer be fitted to one caller.
_SETTLE = f"repeat{{max-rounds=30}}({_CLEAN},{_FOLD},{_ALGEBRA},hoist-invariants)"

# Once its updates have gone with a dead branch, a variable can be frozen after all.
_FREEZE_AGAIN = "if{check=has-variables}(remove-dead-state,freeze-variables)"


@register_condition("has-variables")
def has_variables(model: Model) -> bool:
    return bool(model.variables)


register_pipeline(
    "default",
    f"freeze-variables,prune,fold-defaults,repeat({_SETTLE},{_FREEZE_AGAIN},merge-functions,block-faulty-fusions)",
    "Every rewrite that keeps results, repeated until none applies.",
)
