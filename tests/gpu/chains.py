"""Running generated chains on the GPU and on the interpreter. Child processes import this."""

import numpy as np

import passes
from passes.testing.backend import InterpreterBackend
from passes.verify.tolerance import ENGINE_TOLERANCES
from tests.trt.converters.chains import Chain


def _error(chain, precision):
    """The largest relative L2 error. Where terms cancel, their own size of about 1 is the measure."""
    model, errors = chain.converted(precision), []
    gpu, interpreter = (
        passes.trt.load(model, strict=True, backend=backend).signatures["serving_default"]
        for backend in (None, InterpreterBackend())
    )
    for feeds in chain.feeds:
        got, want = gpu(**feeds)["y"], interpreter(**feeds)["y"]
        errors.append(np.linalg.norm(got - want) / max(np.linalg.norm(want), 0.25 * want.size**0.5))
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
