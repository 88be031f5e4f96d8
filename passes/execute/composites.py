"""Sparse and ragged results, as the dense tensors that a Signature lists."""

from collections.abc import Mapping
from typing import Any

from bindings import tensorflow


def flat_outputs(results: Mapping[str, Any]) -> dict[str, Any]:
    """The results of a TensorFlow 2 signature, with each composite tensor's parts under keys of their own."""
    tf, flat = tensorflow.library(), {}
    for key, value in results.items():
        if isinstance(value, tf.Tensor):
            flat[key] = value
        elif isinstance(value, tf.SparseTensor):
            flat |= {f"{key}_{part}": getattr(value, part) for part in ("indices", "values", "dense_shape")}
        else:
            parts = tf.nest.flatten(value, expand_composites=True)
            flat |= {f"{key}_component_{index}": part for index, part in enumerate(parts)}
    return flat
