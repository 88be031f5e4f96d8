"""Running one op in TensorFlow, with no graph."""

import importlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bindings.tensorflow import library, message_lines


def cause_of(error: Exception) -> str:
    """TensorFlow's message without the names and stack traces around it."""
    lines = message_lines(error)
    return lines[-1].rpartition("}} ")[2] if lines else type(error).__name__


def run_op(op: str, inputs: Sequence[tuple[Any, int]], attrs: Mapping[str, Any], count: int) -> list[Any]:
    """Each input is a value and the number of its type. Results are arrays, but handles stay tensors."""
    tf = library()
    context, execute = (
        importlib.import_module(f"tensorflow.python.eager.{n}") for n in ("context", "execute")
    )
    with context.eager_mode(), tf.device("/device:CPU:0"):
        tensors = [tf.convert_to_tensor(value, tf.as_dtype(dtype)) for value, dtype in inputs]
        flat = tuple(itertools.chain.from_iterable(attrs.items())) or None
        results = execute.execute(op.encode(), count, tensors, flat, context.context()) or []
    opaque = (tf.variant, tf.resource)
    return [x if x.dtype in opaque else np.asarray(x.numpy(), x.dtype.as_numpy_dtype) for x in results]
