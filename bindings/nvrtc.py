"""CUDA C++ compiled at run time, and launched."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from bindings import MissingExtraError, require
from bindings.cuda import Device, check


class CompileError(Exception):
    """NVRTC refused the source. The message is its log."""


def compile_source(source: str, capability: tuple[int, int], options: Sequence[str] = ()) -> bytes:
    """Machine code for GPUs of one compute capability. Needs no GPU."""
    nvrtc = require("cuda.bindings.nvrtc", "Compiling a CUDA kernel", "rtx")
    try:
        program = check(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    except RuntimeError as error:
        raise MissingExtraError(
            "Compiling a CUDA kernel needs NVRTC: pip install 'cuda-toolkit[nvrtc]'"
        ) from error
    try:
        flags = [flag.encode() for flag in ("--gpu-architecture=sm_{}{}".format(*capability), *options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = bytearray(check(nvrtc.nvrtcGetProgramLogSize(program)))
            check(nvrtc.nvrtcGetProgramLog(program, log))
            raise CompileError(log.rstrip(b"\0\n").decode(errors="replace") or status.name)
        code = bytearray(check(nvrtc.nvrtcGetCUBINSize(program)))
        check(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class Kernel:
    """One `extern "C"` kernel, loaded. Make and launch it inside `with device:`."""

    def __init__(self, device: Device, code: bytes, name: str) -> None:
        cu = self._api = device.api
        module = check(cu.cuModuleLoadData(code))
        device.release_with(self, cu.cuModuleUnload, module)
        status, self._function = cu.cuModuleGetFunction(module, name.encode())
        if status:
            raise CompileError(f'the source defines no extern "C" __global__ function {name!r}')

    def launch(
        self,
        stream: int,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        arguments: Sequence[np.generic],
    ) -> None:
        """`grid` and `block` have three sizes. Each argument has its parameter's exact C type."""
        values: list[Any] = [np.array(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        parameters = ctypes.addressof(pointers)
        check(self._api.cuLaunchKernel(self._function, *grid, *block, shared_bytes, stream, parameters, 0))
