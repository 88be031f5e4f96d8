"""Why an engine did not run."""

from bindings import MissingExtraError, cuda, execution
from passes.ir.errors import GraphpassError


class EngineError(GraphpassError):
    """TensorRT or the GPU failed."""


class NoGpuError(EngineError):
    """There is no GPU, or a library that running an engine needs is not installed."""


class PlanError(EngineError):
    """A plan does not load: it is damaged, or for another TensorRT or GPU."""


class ShapeRangeError(EngineError):
    """The inputs' shapes are in none of the engine's profiles."""


LIBRARY_ERRORS = (MissingExtraError, cuda.CudaError, execution.ExecutionError)


def translated(error: BaseException) -> EngineError:
    """The error that users see for one of `LIBRARY_ERRORS`."""
    if isinstance(error, MissingExtraError | cuda.NoDeviceError):
        return NoGpuError(str(error))
    return (PlanError if isinstance(error, execution.PlanError) else EngineError)(str(error))
