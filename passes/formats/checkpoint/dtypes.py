"""The types that a checkpoint stores as plain memory."""

from typing import Any

import ml_dtypes
import numpy as np

from passes.ir.schema import pool

_ENUM = pool.FindEnumTypeByName("tensorflow.DataType").values_by_name
_PLAIN = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_EXTENDED = ("bfloat16", "float8_e5m2", "float8_e4m3fn", "int4", "uint4")
_TYPES = {
    "half": np.float16,
    "float": np.float32,
    "double": np.float64,
    **{name: name for name in (*_PLAIN, "complex64", "complex128")},
    **{name: getattr(ml_dtypes, name) for name in _EXTENDED},
    **{f"q{name}": name for name in ("int8", "uint8", "int16", "uint16", "int32")},
}

NUMPY_DTYPES: dict[int, np.dtype[Any]] = {
    _ENUM[f"DT_{name.upper()}"].number: np.dtype(dtype) for name, dtype in _TYPES.items()
}
