"""What each kind of layer computes, one family a file."""

from passes.testing.network.kernels import (
    elementwise,
    indexing,
    quantization,
    reduction,
    sampling,
    shapes,
    windows,
)

__all__ = ["elementwise", "indexing", "quantization", "reduction", "sampling", "shapes", "windows"]
