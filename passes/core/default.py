"""The pipeline that runs unless another is asked for."""

from passes.manager import register_pipeline

register_pipeline(
    "default",
    "repeat(simplify-layout)",
    "Every rewrite that keeps results, repeated until none applies.",
)
