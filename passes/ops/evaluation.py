"""Running one node on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from passes.ir import Array, Node
from passes.ops.registry import CannotEvaluate, kernel, load_families


def has_kernel(op: str) -> bool:
    load_families()
    return op in kernel


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs as TensorFlow's CPU kernel gives them, or CannotEvaluate with the reason."""
    if not has_kernel(node.op):
        raise CannotEvaluate(f"there is no kernel for {node.op}")
    try:
        with np.errstate(all="ignore"):
            result = kernel[node.op](node, *inputs)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise CannotEvaluate(f"{node.op} rejects its inputs: {error}") from error
    results = result if isinstance(result, list) else [result]
    return [np.asarray(array, value.dtype.numpy) for array, value in zip(results, node.outputs, strict=True)]
