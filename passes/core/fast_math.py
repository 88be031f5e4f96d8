"""The pipeline for those who accept other rounding and other special values."""

from passes.manager import register_pipeline

register_pipeline(
    "fast-math",
    "default,repeat(relax-arithmetic,default)",
    "The default pipeline, and the rewrites of relax-arithmetic, which can change results.",
)
