"""A Python function as a graph optimizer of TensorFlow, through its plugin C API."""

import ctypes
import functools
import importlib
import os
import site
from collections.abc import Callable, Collection
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from bindings.tensorflow import library

# tensorflow::grappler::InitGraphPlugin. The public way in takes a compiled library, not a function.
_REGISTER = "_ZN10tensorflow8grappler15InitGraphPluginEPFvP30TP_OptimizerRegistrationParamsP10TSL_StatusE"
_DEVICE_TYPES = (b"CPU", b"GPU")
# To Grappler, ABORTED means that an optimizer left the graph as it was.
_OK, _ABORTED = 0, 10


class UnavailableError(RuntimeError):
    """This TensorFlow cannot take the plugin."""


class Item(NamedTuple):
    """A serialized GraphDef, the nodes that must keep their meaning, and those of them that are fetched."""

    graph_def: bytes
    preserved: list[str]
    fetched: list[str]


# Gives the new GraphDef, or None to keep the old one.
Optimizer: TypeAlias = Callable[[Item], bytes | None]


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


_Optimize = CFUNCTYPE(None, c_void_p, POINTER(_Buffer), c_void_p, POINTER(_Buffer), c_void_p)


class _Functions(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("ext", c_void_p),
        ("create", c_void_p),
        ("optimize", _Optimize),
        ("destroy", c_void_p),
    )


class _Registration(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("ext", c_void_p),
        ("version", c_int32 * 3),
        ("device_type", c_char_p),
        ("configs", c_void_p),
        ("functions", POINTER(_Functions)),
    )


_Initialize = CFUNCTYPE(None, POINTER(_Registration), c_void_p)


class Plugin:
    """Calls `optimizer` on each graph while there is one. A plugin cannot be taken back, so use `plugin`."""

    def __init__(self) -> None:
        self.optimizer: Optimizer | None = None
        self._api = _c_api()
        self._callback = _Optimize(self._optimize)
        # TensorFlow keeps the pointer for as long as the process lives.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._callback))
        for device_type in _DEVICE_TYPES:
            self._register(device_type)

    def _register(self, device_type: bytes) -> None:
        def initialize(registration: Any, status: int) -> None:
            registration.contents.device_type = device_type
            registration.contents.functions.contents.optimize = self._callback

        # It returns an absl::Status, through a hidden pointer; the empty status owns nothing.
        register = self._api[_REGISTER]
        register.restype = _ReturnedStatus
        register(_Initialize(initialize))

    def _optimize(self, _: int, source: Any, item: int, result: Any, status: int) -> None:
        api = self._api
        # First, so that no exception can leave TensorFlow with an empty graph.
        api.TF_SetStatus(c_void_p(status), _ABORTED, b"unchanged")
        if (optimizer := self.optimizer) is None:
            return
        graph_def = ctypes.string_at(source.contents.data, source.contents.length)
        names = (self._names(kind, item) for kind in ("NodesToPreserve", "FetchNodes"))
        if (optimized := optimizer(Item(graph_def, *names))) is not None:
            copy = api.TF_NewBufferFromString(optimized, c_size_t(len(optimized)))
            result[0], copy[0] = copy[0], _Buffer()
            api.TF_DeleteBuffer(copy)
            api.TF_SetStatus(c_void_p(status), _OK, b"")

    def _names(self, kind: str, item: int) -> list[str]:
        api, count, size = self._api, c_int(), c_size_t()
        status = c_void_p(api.TF_NewStatus())
        api[f"TF_Get{kind}ListSize"](c_void_p(item), byref(count), byref(size), status)
        starts, lengths = (c_void_p * count.value)(), (c_size_t * count.value)()
        storage = ctypes.create_string_buffer(size.value)
        api[f"TF_Get{kind}List"](c_void_p(item), starts, lengths, count, storage, size, status)
        api.TF_DeleteStatus(status)
        return sorted(ctypes.string_at(start, length).decode() for start, length in zip(starts, lengths))


class _ReturnedStatus(ctypes.Structure):
    """Too large for registers, so that ctypes returns it as C++ returns a class with a destructor."""

    _fields_ = (("words", c_void_p * 4),)


@functools.cache
def plugin() -> Plugin:
    return Plugin()


def optimize_functions_again() -> None:
    """Drop the kernels of the tf.functions that have run, so that their next call goes through Grappler."""
    context = importlib.import_module("tensorflow.python.eager.context").context_safe()
    if context is not None:
        context.clear_kernel_cache()


def attr_names(op: str) -> Collection[str] | None:
    """The attributes that an op has in this TensorFlow; None if it lacks the op."""
    definition = importlib.import_module("tensorflow.python.framework.op_def_registry").get(op)
    return None if definition is None else {attr.name for attr in definition.attr}


def _c_api() -> ctypes.CDLL:
    tf = library()
    files = sorted(Path(tf.sysconfig.get_lib()).glob("libtensorflow_cc.*"))
    if not files or not hasattr(api := ctypes.CDLL(str(files[0])), _REGISTER):
        raise UnavailableError(f"this build of TensorFlow {tf.__version__} does not export InitGraphPlugin")
    if (other := _other_plugin()) is not None:
        raise UnavailableError(f"TensorFlow aborts with two graph plugins for a device, and it has {other}")
    api.TF_NewStatus.restype = c_void_p
    api.TF_NewBufferFromString.restype = POINTER(_Buffer)
    return api


def _other_plugin() -> Path | None:
    """A graph plugin among the libraries that TensorFlow loads when it is imported."""
    folders = [
        Path(each, "tensorflow-plugins") for each in (*site.getsitepackages(), site.getusersitepackages())
    ]
    for path in (path for folder in folders for path in folder.glob("lib*")):
        try:
            if hasattr(ctypes.CDLL(str(path), os.RTLD_NOLOAD), "TF_InitGraph"):
                return path
        except OSError:
            continue
    return None
