import json

import pytest

from passes.trt.runtime import NoGpuError, Queue


@pytest.fixture(scope="session", autouse=True)
def gpu():
    try:
        return Queue()
    except NoGpuError as error:
        pytest.skip(str(error))


@pytest.fixture
def figures(request, record_property, capsys):
    """Takes measurements by name. They are printed, and stored by --junitxml."""

    def record(**measured):
        record_property("figures", text := json.dumps(measured))
        with capsys.disabled():
            print(f"\nfigures of {request.node.name}: {text}")

    return record
