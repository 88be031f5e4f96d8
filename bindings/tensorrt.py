"""TensorRT, imported on first use: `tensorrt` 10 or 11, or `tensorrt-rtx` 1.4 and later.

Whatever differs between those distributions is held here.
"""

import ctypes
import functools
import importlib
import importlib.util
import mmap
import tempfile
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bindings import MissingExtraError, cuda, numpy_types

Profile = Mapping[str, Sequence[Sequence[int]]]
"""The smallest, the most common and the largest shape of each input, by name."""

_FULL, _RTX = "tensorrt", "tensorrt_rtx"
# TensorRT-RTX's plans run on compute capability 8.0 and later, unless they are built for this target.
TURING = "turing"
_TURING_CAPABILITY = 7, 5
# TensorRT only warns of this, although the plan may then fail or be slow.
_OTHER_DEVICE = "across different models of devices"
_MAX_KEPT_MESSAGES = 100
_STREAMED_BYTES = 2**29
_DTYPE_NAMES = {
    "float32": "FLOAT",
    "float16": "HALF",
    "bfloat16": "BF16",
    "float8_e4m3fn": "FP8",
    "int8": "INT8",
    "uint8": "UINT8",
    "int32": "INT32",
    "int64": "INT64",
    "bool": "BOOL",
}
_NUMPY_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}
# A type's name is worked out afresh each time, which is slow.
_name = functools.cache(str)


class BuildError(Exception):
    """TensorRT refused to build a network. The message is TensorRT's own."""


def is_installed() -> bool:
    return any(importlib.util.find_spec(name) is not None for name in (_FULL, _RTX))


@functools.cache
def library() -> Any:
    """The `tensorrt` module if it works on this machine, else `tensorrt_rtx`."""
    full = _import(_FULL)
    if full is not None and _can_build(full):
        return full
    module = _import(_RTX) or full
    if module is None:
        raise MissingExtraError(
            "Engines need TensorRT: pip install 'graphpass[rtx]' (builds with no GPU) or 'graphpass[trt]'"
        )
    return module


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):  # Also the bindings without their shared libraries.
        return None


def _can_build(module: Any) -> bool:
    try:
        module.Builder(_logger_for(module))
    except (TypeError, RuntimeError):  # How the bindings report a machine with no usable GPU.
        take_errors()
        return False
    return True


def is_rtx() -> bool:
    return bool(library().__name__ == _RTX)


def version() -> str:
    """For example "tensorrt-rtx 1.4.0.76". A plan loads only in the version that built it."""
    return f"{library().__name__.replace('_', '-')} {library().__version__}"


def is_rtx_version(text: str) -> bool:
    """Of what `version` gave, perhaps on another machine."""
    return text.startswith(_RTX.replace("_", "-"))


def plans_are_gpu_specific() -> bool:
    """Whether a plan holds kernels for the GPU that built it. RTX compiles them on loading."""
    return not is_rtx()


def target_of(device: cuda.Device) -> str:
    """What a plan must have been built for to run on the device. Empty is TensorRT-RTX's default."""
    if plans_are_gpu_specific():
        return device.name
    return TURING if device.capability == _TURING_CAPABILITY else ""


def builds_without_gpu() -> bool:
    return is_rtx()


def may_insist_on_tf32() -> bool:
    """TensorRT-RTX 1.4 gives the same results on an H200 whether or not TF32 is allowed."""
    return is_rtx()


def normalization_layer() -> str:
    """What follows `add_` in the name of the method that adds a normalization."""
    return (
        "normalization_v2"
        if hasattr(library().INetworkDefinition, "add_normalization_v2")
        else "normalization"
    )


def has_dtype(dtype: DTypeLike) -> bool:
    return _name(np.dtype(dtype)) in _DTYPE_NAMES


def dtype_of(dtype: DTypeLike) -> Any:
    """TensorRT's `DataType` for a NumPy dtype; ValueError if it has none."""
    if not has_dtype(dtype):
        raise ValueError(f"TensorRT has no {np.dtype(dtype)}")
    return getattr(library().DataType, _DTYPE_NAMES[_name(np.dtype(dtype))])


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype for a `DataType`; ValueError for those of under a byte."""
    if dtype.name not in _NUMPY_DTYPES:
        raise ValueError(f"TensorRT's {dtype.name} has no NumPy dtype")
    return numpy_types.named(_NUMPY_DTYPES[dtype.name])


def dims(value: Any) -> tuple[int, ...] | None:
    """A `Dims` as a tuple, or None if it is unset. For a network's tensor, use `shape_of`."""
    rank = -1 if value is None else value.__len__()  # len() refuses -1.
    return None if rank < 0 else tuple(value[axis] for axis in range(rank))


def shape_of(tensor: Any) -> tuple[int, ...] | None:
    """The inferred shape, with -1 where unknown; None if a layer is malformed (see `take_errors`)."""
    try:
        return dims(tensor.shape)
    except RuntimeError:  # RTX 1.7 raises where 1.4 gives unset dimensions.
        return None


_thread = threading.local()
# Errors from threads that never ask for theirs, such as TensorRT's own workers.
_unclaimed: deque[str] = deque(maxlen=_MAX_KEPT_MESSAGES)


def logger() -> Any:
    """The one `ILogger` for every builder and runtime. It prints nothing: see `take_errors`."""
    return _logger_for(library())


@functools.cache
def _logger_for(module: Any) -> Any:
    error = int(module.ILogger.Severity.ERROR)

    class Collector(module.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            # With no GPU, each error is followed by an empty report from the CUDA runtime.
            is_error = int(severity) <= error or is_about_another_device(message)
            if is_error and "Cuda Runtime (In catchCudaError" not in message:
                getattr(_thread, "errors", _unclaimed).append(message.strip())

    return Collector()


def is_about_another_device(message: str) -> bool:
    return _OTHER_DEVICE in message


def take_errors() -> list[str]:
    """The distinct errors that TensorRT logged for this thread since the last call."""
    if not hasattr(_thread, "errors"):
        _thread.errors = deque(maxlen=_MAX_KEPT_MESSAGES)
    messages = []
    for queue in (_thread.errors, _unclaimed):
        try:
            while True:
                messages.append(queue.popleft())
        except IndexError:
            continue
    return list(dict.fromkeys(messages))


def _failure(fallback: str) -> BuildError:
    return BuildError("; ".join(take_errors()) or fallback)


def _builder() -> Any:
    """This thread's builder for the current GPU: they are slow to make, and not safe to share."""
    builders = vars(_thread).setdefault("builders", {})
    if (ordinal := cuda.current_ordinal() if plans_are_gpu_specific() else None) not in builders:
        try:
            builders[ordinal] = library().Builder(logger())
        except (TypeError, RuntimeError) as error:
            raise _failure(f"{version()} cannot build without a GPU; tensorrt-rtx can") from error
    return builders[ordinal]


class _WeightsStruct(ctypes.Structure):
    """`nvinfer1::Weights`."""

    _fields_ = (("type", ctypes.c_int32), ("values", ctypes.c_void_p), ("count", ctypes.c_int64))


class Network:
    """A strongly typed network and the arrays that it points to. Use it on the thread that made it.

    Making one is cheap, and discards the errors that this thread has not taken. Keep it for as long
    as any of its layers or tensors is used: they do not keep it alive, and would crash the process.
    """

    def __init__(self) -> None:
        take_errors()
        self._builder = _builder()
        self._arrays: dict[tuple[int | None, int, str], NDArray[Any]] = {}
        # Where every network is strongly typed, the flag may be absent.
        flag = getattr(library().NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        self.definition: Any = self._builder.create_network(0 if flag is None else 1 << int(flag))

    def weights(self, array: NDArray[Any] | np.generic) -> Any:
        """`Weights` over the array, which is copied only if not contiguous. Do not change it later."""
        dtype = dtype_of(array.dtype)
        if array.size == 0:
            return library().Weights(dtype)
        flat = np.require(np.asarray(array), requirements=("C", "A")).reshape(-1)
        self._arrays[flat.ctypes.data, flat.size, dtype.name] = flat
        return library().Weights(dtype, flat.ctypes.data, flat.size)

    def array(self, weights: Any) -> NDArray[Any]:
        """The flat array behind what a layer's weights getter returned."""
        if isinstance(weights, np.ndarray):
            return weights
        if weights.size == 0:
            return np.empty(0, numpy_dtype(weights.dtype))
        # For dtypes that NumPy lacks, the getter gives an object that hides its pointer.
        # A pybind11 object starts with the address of the C++ value that it wraps.
        if type(type(weights)).__name__ == "pybind11_type":
            wrapped = ctypes.c_size_t.from_address(id(weights) + object.__basicsize__).value
            key = _WeightsStruct.from_address(wrapped).values, weights.size, weights.dtype.name
            if key in self._arrays:
                return self._arrays[key]
        raise ValueError(f"cannot read back {weights.dtype.name} weights; make them with Network.weights")

    def take_errors(self) -> list[str]:
        """What TensorRT logged since the last call. Most bad layers log when their shape is read."""
        return take_errors()

    def build(
        self,
        profiles: Sequence[Profile] = (),
        workspace_bytes: int | None = None,
        tf32: bool = True,
        target: str = "",
    ) -> Any:
        """The serialized plan, as a buffer. Static inputs need no profile.

        Raises BuildError. Errors not yet taken become part of its message.
        """
        trt = library()
        config = self._builder.create_builder_config()
        if workspace_bytes is not None:
            config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, workspace_bytes)
        if not tf32:
            config.clear_flag(trt.BuilderFlag.TF32)
        if target == TURING and is_rtx():
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.SM75, 0)
        for profile in profiles:
            if config.add_optimization_profile(self._profile(profile)) < 0:
                raise _failure("TensorRT refused a profile")
        is_large = sum(array.nbytes for array in self._arrays.values()) >= _STREAMED_BYTES
        if is_large and hasattr(self._builder, "build_serialized_network_to_stream"):
            plan = self._build_into_file(config)
        else:
            plan = self._builder.build_serialized_network(self.definition, config)
        if plan is None:
            raise _failure("TensorRT gave no plan and no reason")
        take_errors()
        return plan

    def _build_into_file(self, config: Any) -> memoryview | None:
        """A mapped temporary file spares one of the three copies of the weights that a build holds."""
        failures: list[OSError] = []

        class Writer(library().IStreamWriter):  # type: ignore[misc]
            def write(self, data: bytes) -> int:
                try:
                    return file.write(data)
                except OSError as error:
                    failures.append(OSError(error.errno, error.strerror, tempfile.gettempdir()))
                    return -1

        with tempfile.TemporaryFile() as file:
            is_built = self._builder.build_serialized_network_to_stream(self.definition, config, Writer())
            if failures:
                raise failures[0]
            file.flush()
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)) if is_built else None

    def _profile(self, shapes: Profile) -> Any:
        profile = self._builder.create_optimization_profile()
        for name, bounds in shapes.items():
            try:
                profile.set_shape(name, *map(tuple, bounds))
            except (RuntimeError, ValueError) as error:
                raise BuildError(f"input {name!r}: {_failure(str(error))}") from error
        return profile
