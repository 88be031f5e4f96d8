"""Running one node on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from passes.ir import Array, GraphpassError, Node
from passes.ops.registry import CannotEvaluate, approximate_ops, kernel, load_families, require


def has_kernel(op: str) -> bool:
    load_families()
    return op in kernel


def is_approximate(node: Node) -> bool:
    """Whether its kernel may round the result otherwise than TensorFlow's does."""
    load_families()
    return node.op in approximate_ops and node.output.dtype.is_floating


def evaluate(node: Node, inputs: Sequence[Array]) -> list[Array]:
    """The node's outputs as TensorFlow's CPU kernel gives them, or CannotEvaluate with the reason.

    Results may be views of the inputs. The caller checks first that the inferred shapes are affordable.
    """
    require(has_kernel(node.op), f"there is no kernel for {node.op}")
    is_quantized = any(value.dtype.is_quantized for value in (*node.inputs, *node.outputs))
    require(not is_quantized or node.op == "Dequantize", "a type is quantized")
    try:
        with np.errstate(all="ignore"):
            result = kernel[node.op](node, *inputs)
            results = result if isinstance(result, list) else [result]
            return [np.asarray(x, value.dtype.numpy) for x, value in zip(results, node.outputs, strict=True)]
    except (ArithmeticError, GraphpassError, LookupError, TypeError, ValueError) as error:
        raise CannotEvaluate(f"{node.op} rejects its inputs") from error
