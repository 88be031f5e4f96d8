"""How each StableHLO op becomes TensorFlow ops, one family a file. Importing this fills the registry."""

from passes.stablehlo.ops import (  # noqa: F401
    control,
    convolution,
    elementwise,
    indexing,
    products,
    reductions,
    shapes,
    slicing,
    sorting,
    windows,
)
