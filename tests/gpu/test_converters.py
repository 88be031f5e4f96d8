"""The cases that `python -m tests.trt.converters.export` wrote, as real engines.

GRAPHPASS_CASES names that file. GRAPHPASS_RESULTS names a folder for converters.json, which says what each
op did. GRAPHPASS_PROCESSES and GRAPHPASS_SECONDS bound the run; a case that it does not reach fails.
"""

import json
import os
from pathlib import Path

import pytest

from bindings import tensorrt
from tests.gpu.exported import failures_of
from tests.gpu.workers import run_jobs
from tests.trt.converters.pack import read_pack

pytestmark = pytest.mark.gpu

_PACK = Path(os.environ.get("GRAPHPASS_CASES", ".gpu/converters.pack"))
_CASES = read_pack(_PACK) if _PACK.is_file() else []
_CASES_IN_AN_ENGINE, _JOB_SECONDS, _LONGEST_MESSAGE = 12, 20, 900


def _jobs():
    """Static and dynamic engines have different kernels, so cases share one only with their own kind."""
    groups = {}
    for case in _CASES:
        groups.setdefault((len(case.feeds), case.op), []).extend((case, each) for each in case.tolerances)
    for _, group in sorted(groups.items()):
        for start in range(0, len(group), _CASES_IN_AN_ENGINE):
            yield group[start : start + _CASES_IN_AN_ENGINE]


@pytest.fixture(scope="module")
def verdicts(gpu):
    """For each op, what went wrong in each case: None if nothing did."""
    found = {case.op: {} for case in _CASES}

    def record(job, failures):
        for (case, precision), failure in zip(job, failures):
            found[case.op][f"{case.name}-{precision}"] = failure and failure[:_LONGEST_MESSAGE]

    def on_result(job, result):
        failures = [str(result)] * len(job) if isinstance(result, Exception) else result
        record(job, failures)
        # Only alone does a case show that the fault is its own.
        return [[each] for each, failure in zip(job, failures) if failure and len(job) > 1]

    for job in (jobs := list(_jobs())):
        record(job, ["not reached"] * len(job))
    processes = int(os.environ.get("GRAPHPASS_PROCESSES", min(os.cpu_count(), 14)))
    seconds = float(os.environ.get("GRAPHPASS_SECONDS", "inf"))
    run_jobs(failures_of, jobs, on_result, processes, _JOB_SECONDS, seconds)
    if folder := os.environ.get("GRAPHPASS_RESULTS"):
        ops = {
            op: {"cases": len(each), "failures": {name: text for name, text in each.items() if text}}
            for op, each in sorted(found.items())
        }
        results = {"format": 1, "gpu": gpu.device.name, "tensorrt": tensorrt.version(), "ops": ops}
        Path(folder, "converters.json").write_text(json.dumps(results, indent=1) + "\n")
    return found


@pytest.mark.parametrize("op", sorted({case.op for case in _CASES}))
def test_engines_match_tensorflow(verdicts, op):
    assert not {name: text for name, text in verdicts[op].items() if text}
