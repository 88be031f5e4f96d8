"""NumPy's types by name. ml_dtypes can take a second to import, so only a model that needs it does."""

import functools
import importlib
from typing import Any

import numpy as np


@functools.cache
def named(name: str) -> np.dtype[Any]:
    is_extra = name.startswith(("bfloat", "float8"))
    return np.dtype(getattr(importlib.import_module("ml_dtypes"), name) if is_extra else name)


def float_limits(dtype: np.dtype[Any]) -> Any:
    """As `numpy.finfo`, for any type of float."""
    is_standard = issubclass(dtype.type, np.floating)
    return (np if is_standard else importlib.import_module("ml_dtypes")).finfo(dtype)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"
