import pytest

from bindings import tensorrt
from tests.testing.network.builder import Builder


@pytest.fixture
def net():
    if not tensorrt.is_installed():
        pytest.skip("needs TensorRT")
    return Builder()
