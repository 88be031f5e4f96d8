"""Running generated chains on the GPU and on the interpreter. Child processes import this."""

import numpy as np

import passes
from passes.testing.backend import InterpreterBackend
from passes.verify.tolerance import ENGINE_TOLERANCES
from tests.trt.converters.chains import Chain, error_of


def _error(chain, precision):
    model, errors = chain.converted(precision), []
    gpu, interpreter = (
        passes.trt.load(model, strict=True, backend=backend).signatures["serving_default"]
        for backend in (None, InterpreterBackend())
    )
    for feeds in chain.feeds:
        errors.append(error_of(gpu(**feeds)["y"], interpreter(**feeds)["y"]))
    return float(np.max(errors))


def fault_of(job):
    """None if the two agree; else the shortest start of the chain on which they do not."""
    seed, precision = job
    chain, fault = Chain(seed), None
    while not (error := _error(chain, precision)) < ENGINE_TOLERANCES[precision]:
        fault = f"error {error:.2g}: {chain}"
        if len(chain.steps) == 1:
            break
        chain = Chain(seed, len(chain.steps) - 1)
    return fault
