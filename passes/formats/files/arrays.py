"""NumPy's files, with nothing pickled."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError

import numpy as np

from passes.ir import Array, GraphpassError

_DAMAGE = (EOFError, MemoryError, SyntaxError, TokenError, ValueError, zipfile.BadZipFile, zlib.error)


def read_numpy(path: Path, label: str) -> Array | dict[str, Array]:
    """The array of an .npy file, or the arrays of an .npz file. Errors start with `label`."""
    try:
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise GraphpassError(f"{label}: {error.strerror or error}") from None
    except _DAMAGE:
        raise GraphpassError(
            f"{label}: it is no NumPy file of numbers or fixed-width strings; use numpy.save or numpy.savez"
        ) from None


def string_lengths(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """`KEY.lengths` for each array with a string that ends in a NUL byte, which NumPy strips on reading."""
    return {
        f"{name}.lengths": np.vectorize(len)(array)
        for name, array in arrays.items()
        if array.dtype == object and any(item[-1:] == b"\0" for item in array.flat)
    }


def npz_bytes(arrays: Mapping[str, Array]) -> bytes:
    """As `numpy.savez`, but any key is allowed, and the `string_lengths` are added."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in {**string_lengths(arrays), **arrays}.items():
            # The format knows neither objects nor bfloat16.
            portable = {"O": np.bytes_, "V": np.float32}.get(array.dtype.kind, array.dtype)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(portable, copy=False), allow_pickle=False)
    return buffer.getvalue()
