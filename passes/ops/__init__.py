"""What each op means: its shape rule and its NumPy kernel."""

from passes.ops.evaluation import evaluate, has_kernel
from passes.ops.flops import FlopCounts
from passes.ops.inference import infer_shapes
from passes.ops.registry import CannotEvaluate

__all__ = ["CannotEvaluate", "FlopCounts", "evaluate", "has_kernel", "infer_shapes"]
