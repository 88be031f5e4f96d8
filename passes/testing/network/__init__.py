"""Evaluate a real TensorRT network with NumPy, to check converters on a machine with no GPU.

Each layer means what TensorRT documents, not what TensorFlow does. Where TensorRT would fail or
leaves the result undefined, the interpreter raises. It does not build the network: a builder may
still refuse what the interpreter evaluates.
"""

from passes.testing.network.interpreter import evaluate
from passes.testing.network.layers import NetworkError

__all__ = ["NetworkError", "evaluate"]
