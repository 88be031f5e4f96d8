"""Run an op that TensorRT lacks on the GPU, between engines. The concepts are `tensorrt.plugin`'s."""

from passes.trt.network.registry import Unsupported
from passes.trt.plugins import suppression, tiled_suppression, top_k  # noqa: F401 (the built-in kernels)
from passes.trt.plugins.plugin import Kernel, Plugin, register, unregister
from passes.trt.plugins.symbolic import SizeExpr, SizeTensor, TensorDesc, cdiv, maximum, minimum

__all__ = [
    "Kernel",
    "Plugin",
    "SizeExpr",
    "SizeTensor",
    "TensorDesc",
    "Unsupported",
    "cdiv",
    "maximum",
    "minimum",
    "register",
    "unregister",
]
