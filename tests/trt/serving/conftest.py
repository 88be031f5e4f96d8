import pytest

from passes.trt.engines import build
from passes.trt.serving import builder
from tests.trt.runtime import simulated
from tests.trt.serving.models import scaled


@pytest.fixture
def quick_builds(monkeypatch):
    """Neither the interpreter nor the simulated GPU reads a plan."""
    monkeypatch.setattr(build, "compile_network", lambda network, settings, profile: repr(profile).encode())
    monkeypatch.setattr(builder, "build_apart", lambda *request: builder.build_here(*request[:3]))


@pytest.fixture
def gpu(monkeypatch, quick_builds):
    """A simulated GPU on which every plan computes `scaled`. `plans` lists those that it has loaded."""
    ports = [simulated.port("input_0", (-1, 3))], [simulated.port("output_0", (-1, 3))]

    def load(content):
        plan = simulated.Plan(lambda x: [scaled(*x)], *ports, [[((0, 3), (1, 3), (99, 3))]])
        driver.plans.append(plan)
        return plan

    driver = simulated.install(monkeypatch, load)
    driver.plans = []
    return driver
