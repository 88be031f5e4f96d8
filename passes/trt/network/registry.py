"""Converters by op."""

import enum
import functools
import importlib
import pkgutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from passes.ir import DType

_F = TypeVar("_F", bound=Callable[..., Any])

FLOATS = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
INTEGERS = (DType.INT32, DType.INT64)
NUMBERS = FLOATS + INTEGERS
# TensorRT cannot compute in these, so converters get and give such values as float32.
BYTES = (DType.UINT8, DType.INT8)
ANY_TYPE = (*NUMBERS, DType.BOOL, *BYTES)
# Stands for every op on complex numbers whose own converter takes only real ones.
ON_COMPLEX = "_EngineComplex"


class Unsupported(Exception):
    """A converter declines a node. The message is the reason that the report shows."""


def require(condition: object, reason: str) -> None:
    """Decline the node unless the condition holds."""
    if not condition:
        raise Unsupported(reason)


class Arithmetic(enum.Enum):
    """What an op does with float32 values, which decides its type in an FP16 or BF16 engine."""

    # Only moves them. Alone, such ops are not worth an engine.
    NONE = enum.auto()
    # Computes in the widest type among its inputs.
    PLAIN = enum.auto()
    # A convolution or matrix product: computes in the engine's precision.
    PRODUCT = enum.auto()
    # Accumulates in float32, but its result is no larger than its inputs, and returns to their type.
    BOUNDED = enum.auto()
    # May overflow or underflow: computes in float32, and so does what follows, up to the next product.
    WIDE = enum.auto()


@dataclass(frozen=True)
class Converter:
    function: Callable[..., Any]
    dtypes: Collection[DType]
    arithmetic: Arithmetic


_converters: dict[str, Converter] = {}
_BUILT_IN_PACKAGE = "passes.trt.converters"


def converter(
    *ops: str, dtypes: Collection[DType] = FLOATS, arithmetic: Arithmetic = Arithmetic.PLAIN
) -> Callable[[_F], _F]:
    """Register `function(net, node, *operands)` for the ops, in place of any earlier converter.

    It returns an operand, or a list for the node's first outputs, or raises Unsupported. The same code
    first checks a node on a throwaway network. `dtypes` are the accepted values of the attribute `T`.
    """

    def register(function: _F) -> _F:
        if not function.__module__.startswith(_BUILT_IN_PACKAGE):
            _load_built_ins()
        _converters.update(dict.fromkeys(ops, Converter(function, dtypes, arithmetic)))
        return function

    return register


def converters() -> dict[str, Converter]:
    _load_built_ins()
    return _converters


@functools.cache
def _load_built_ins() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parents[1] / "converters")]):
        importlib.import_module(f"{_BUILT_IN_PACKAGE}.{module.name}")
