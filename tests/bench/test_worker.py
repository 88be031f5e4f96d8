import os
import sys

import numpy as np
import pytest

from passes.bench.worker import Worker, WorkerError, peak_megabytes


def test_a_worker_outlives_errors_and_output_but_reports_its_death():
    with Worker({"GREETING": "hello"}) as worker:
        assert worker.call(print, "noise") is None
        with pytest.raises(WorkerError, match="ValueError: invalid literal"):
            worker.call(int, "x")
        assert worker.call(os.getenv, "GREETING") == "hello"
        worker.call(os.write, 2, b"last words\n")
        with pytest.raises(WorkerError, match="exit code 7: last words"):
            worker.call(os._exit, 7)
        with pytest.raises(WorkerError, match="exit code 7"):
            worker.call(os.getpid)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells it")
def test_peak_memory_is_the_workers_own():
    ballast = np.ones(300 << 20, np.uint8)
    with Worker() as worker:
        assert 0 < worker.call(peak_megabytes) < ballast.nbytes >> 20 <= peak_megabytes()
