"""Running exported cases as engines. Child processes import this."""

import functools
import time

from passes.trt.engines.build import BuildFailure
from passes.trt.runtime import Engine, Queue
from tests.trt.converters.engines import Converted, build_together

_queue = functools.cache(Queue)


def timed_failures_of(job):
    start = time.perf_counter()
    return _failures_of(job), time.perf_counter() - start


def _failures_of(job):
    """For each (case, precision), all in one engine: how it differs from TensorFlow, or else None."""
    try:
        group = [Converted(case, precision) for case, precision in job]
        plan = build_together(group)
    except (AssertionError, BuildFailure) as error:
        return [str(error)] * len(job)
    engine, failures = Engine(plan, queue=_queue()), [None] * len(group)
    for run in range(len(group[0].feeds)):
        feeds = [array for each in group for array in each.feeds[run]]
        results = engine(*(feeds[_number(port)] for port in engine.inputs))
        ordered = iter(results[[*map(_number, engine.outputs)].index(n)] for n in range(len(results)))
        for index, each in enumerate(group):
            try:
                each.compare(run, [next(ordered) for _ in each.function.results])
            except AssertionError as error:
                failures[index] = " ".join(str(error).split())
    return failures


def _number(port):
    return int(port.name.rpartition("_")[2])
