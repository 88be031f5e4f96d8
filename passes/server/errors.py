"""Why a request failed, as gRPC and HTTP say it."""

import enum
import traceback

from passes.ir import GraphpassError
from passes.trt.serving import FallbackError


class Code(enum.Enum):
    """gRPC's name for a status, with its HTTP status."""

    OK = 200
    INVALID_ARGUMENT = 400
    NOT_FOUND = 404
    RESOURCE_EXHAUSTED = 413
    CANCELLED = 499
    INTERNAL = 500
    UNIMPLEMENTED = 501
    UNAVAILABLE = 503
    DEADLINE_EXCEEDED = 504


class RequestError(GraphpassError):
    def __init__(self, message: str, code: Code = Code.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.code = code


def describe(error: Exception) -> tuple[Code, str]:
    """A model that rejects its inputs blames the client. Anything unforeseen is also printed."""
    if isinstance(error, RequestError):
        return error.code, str(error)
    if isinstance(error, FallbackError | OSError):
        return Code.INTERNAL, str(error)
    if isinstance(error, GraphpassError):
        return Code.INVALID_ARGUMENT, str(error)
    traceback.print_exception(error)
    return Code.INTERNAL, f"{type(error).__name__}: {error}"
