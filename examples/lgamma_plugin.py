"""A plugin for Lgamma, which TensorRT lacks, as a CUDA kernel that NVRTC compiles on first use.

Import this file before `passes.trt.load`. Engines on both sides of an Lgamma then pass their arrays
to it and take them from it without leaving the GPU.
"""

import math

import numpy as np

from passes.trt import plugins

THREADS = 256
SOURCE = """
extern "C" __global__ void log_gamma(float* values, long long count) {
    long long index = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (index < count) values[index] = lgammaf(values[index]);
}
"""


@plugins.register("Lgamma")
def lgamma(x: plugins.TensorDesc) -> plugins.TensorDesc:
    if x.dtype != np.float32:
        raise plugins.Unsupported(f"the kernel is for float32, not {x.dtype}")
    return x.aliased()


@lgamma.kernel
def launch(x: plugins.TensorDesc, *, outputs: tuple[plugins.TensorDesc, ...]) -> plugins.Kernel:
    blocks = plugins.cdiv(x.size, THREADS)
    return plugins.Kernel(SOURCE, "log_gamma", grid=[blocks], block=[THREADS], arguments=[outputs[0], x.size])


@lgamma.reference
def on_host(x: np.ndarray) -> np.ndarray:
    is_pole = (x <= 0) & (x == np.floor(x))
    return np.where(is_pole, np.inf, np.vectorize(math.lgamma, otypes=[float])(np.where(is_pole, 1, x)))
