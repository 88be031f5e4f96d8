"""TensorRT's fused kernels against the network interpreter, on chains of ops that seeds describe.

GRAPHPASS_SEEDS is FIRST:END, below 1000, for each family of chains. The other variables are as in
test_converters.py, and the file is chains.json.
"""

import os

import pytest

from tests.gpu.chains import fault_of
from tests.gpu.workers import run_jobs, write_results
from tests.trt.converters.chains import FIRST_SEEDS

pytestmark = pytest.mark.gpu


def test_fused_kernels_match_the_interpreter(gpu):
    numbers = range(*map(int, os.environ.get("GRAPHPASS_SEEDS", "0:20").split(":")))
    seeds = [number + family for number in numbers for family in FIRST_SEEDS]
    results = {"passed": 0, "failures": {}}

    def on_result(job, fault):
        if fault is None:
            results["passed"] += 1
        else:
            results["failures"]["-".join(map(str, job))] = str(fault)
        write_results("chains", gpu, results)
        return []

    run_jobs(fault_of, [(seed, "fp16" if seed % 3 else "fp32") for seed in seeds], on_result)
    assert results["passed"] and not results["failures"], results
