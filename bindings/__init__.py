"""Internal: the only product code that imports TensorFlow, TensorRT, CUDA or jaxlib."""

import importlib
from types import ModuleType


class MissingExtraError(ImportError):
    """An optional library is absent. The message is one line that says what to install."""


def require(module: str, purpose: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{purpose} needs {module}: pip install 'graphpass[{extra}]'") from error
