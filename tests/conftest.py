import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# oneDNN is a second optimizer: the oracle is TensorFlow's plain kernels.
os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0")

# HYPOTHESIS_PROFILE=thorough searches further, with fresh seeds.
settings.register_profile(
    "seeded",
    max_examples=20,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=300, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session")
def cases():
    """The folder of real files that lies beside the checkout, where there is one."""
    folder = Path(__file__).parents[2] / "shared/cases"
    if not folder.is_dir():
        pytest.skip("no folder of cases beside the checkout")
    return folder
