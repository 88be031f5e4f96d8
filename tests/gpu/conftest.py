import pytest

from passes.trt.runtime import NoGpuError, Queue


@pytest.fixture(scope="session", autouse=True)
def gpu():
    try:
        return Queue()
    except NoGpuError as error:
        pytest.skip(str(error))
