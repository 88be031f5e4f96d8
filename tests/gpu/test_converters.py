"""The cases that `python -m tests.trt.converters.export` wrote, as real engines.

GRAPHPASS_CASES names that file. GRAPHPASS_RESULTS names a folder for converters.json, which says what each
op did. GRAPHPASS_PROCESSES and GRAPHPASS_SECONDS bound the run; a case that it does not reach fails.
"""

import os
from collections import Counter
from pathlib import Path

import pytest

from tests.gpu.exported import timed_failures_of
from tests.gpu.workers import run_jobs, write_results
from tests.trt.converters.pack import read_pack

pytestmark = pytest.mark.gpu

_PACK = Path(os.environ.get("GRAPHPASS_CASES", ".gpu/converters.pack"))
_CASES = read_pack(_PACK) if _PACK.is_file() else []
_CASES_IN_AN_ENGINE, _LONGEST_MESSAGE = 6, 900
_NOT_REACHED = "not reached"
_NEVER_LOADS = "StatelessWhile-recurrent-11-fp32"


def _jobs():
    """Every op's first cases come before any op's later ones."""
    groups = {}
    for case in _CASES:
        # Static and dynamic engines have different kernels, so cases share one only with their own kind.
        groups.setdefault((len(case.feeds), case.op), []).extend((case, each) for each in case.tolerances)
    starts = [(start, key) for key in groups for start in range(0, len(groups[key]), _CASES_IN_AN_ENGINE)]
    return [groups[key][start : start + _CASES_IN_AN_ENGINE] for start, key in sorted(starts)]


def _write(gpu, verdicts, seconds):
    ops = {
        op: {
            "cases": len(each),
            "passed": sum(text is None for text in each.values()),
            "seconds": round(seconds[op], 1),
            "failures": {name: text for name, text in each.items() if text not in (None, _NOT_REACHED)},
        }
        for op, each in sorted(verdicts.items())
    }
    write_results("converters", gpu, {"ops": ops})


@pytest.fixture(scope="module")
def verdicts(gpu):
    """For each op, what went wrong in each case: None if nothing did."""
    found, seconds = {case.op: {} for case in _CASES}, Counter()

    def record(job, failures):
        for (case, precision), failure in zip(job, failures):
            found[case.op][f"{case.name}-{precision}"] = failure and failure[:_LONGEST_MESSAGE]

    def on_result(job, result):
        failures, spent = ([str(result)] * len(job), 0) if isinstance(result, Exception) else result
        record(job, failures)
        seconds[job[0][0].op] += spent
        _write(gpu, found, seconds)
        # When a whole engine fails, only running them alone shows which case is at fault.
        return [[each] for each in job] if all(failures) and len(job) > 1 else []

    for job in (jobs := _jobs()):
        record(job, [_NOT_REACHED] * len(job))
    run_jobs(timed_failures_of, jobs, on_result)
    return found


@pytest.mark.parametrize("op", sorted({case.op for case in _CASES}))
def test_engines_match_tensorflow(verdicts, op):
    failures = {name: text for name, text in verdicts[op].items() if text}
    if set(failures) == {_NEVER_LOADS}:
        pytest.xfail("TensorRT-RTX 1.4 does not finish loading this plan: see docs/ops.md")
    assert not failures
