import json
import os
import shutil
import subprocess

import pytest

from passes.trt.runtime import NoGpuError, Queue


@pytest.fixture(scope="session", autouse=True)
def gpu():
    try:
        return Queue()
    except NoGpuError as error:
        pytest.skip(str(error))


@pytest.fixture
def memory_in_use(gpu):
    """Gives this process's bytes on the GPU. Where a container hides them, it gives every process's."""

    def measure():
        if shutil.which("nvidia-smi"):
            query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
            lines = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
            own = [line.split(", ")[1] for line in lines if line.startswith(f"{os.getpid()}, ")]
            if len(own) == 1 and own[0].isdigit():
                return int(own[0]) << 20
        with gpu.device:
            return gpu.device.bytes_in_use()

    return measure


@pytest.fixture
def figures(request, record_property, capsys):
    """Takes measurements by name. They are printed, and stored by --junitxml."""

    def record(**measured):
        record_property("figures", text := json.dumps(measured))
        with capsys.disabled():
            print(f"\nfigures of {request.node.name}: {text}")

    return record
