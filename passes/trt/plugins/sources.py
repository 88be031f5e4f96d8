"""The CUDA sources of the built-in kernels, which are in cuda/."""

import functools
from importlib import resources

import numpy as np

# As in keys.cuh.
THREADS = 1024
WARP = 32

C_TYPES = {
    np.dtype(dtype): name
    for dtype, name in [("f4", "float"), ("f2", "Half"), ("i2", "short"), ("i4", "int"), ("i8", "long long")]
}


@functools.cache
def cuda_source(name: str, **macros: str | int) -> str:
    folder = resources.files("passes.trt.plugins") / "cuda"
    definitions = [f"#define {macro} {value}\n" for macro, value in macros.items()]
    return "".join([*definitions, *((folder / file).read_text("utf-8") for file in ("keys.cuh", name))])


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)
