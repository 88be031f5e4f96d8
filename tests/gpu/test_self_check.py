import dataclasses

import numpy as np
import pytest

import passes
from passes.trt.conversion.store_probes import add_probes
from passes.trt.engines.node import find_engines, write_engine
from passes.trt.serving import FallbackError
from passes.trt.serving.self_check import WrongPlanWarning
from tests.trt.serving.models import SCALE, batch, scaled
from tests.trt.test_probes import chain

pytestmark = pytest.mark.gpu


def with_plan_for(scale, batches):
    """An engine for `scaled`, whose plan was built with another scale."""
    model = chain("engine")
    (engine,), (donor,) = find_engines(model), find_engines(chain("engine", batches=[batches], scale=scale))
    model.attachments |= donor.function.model.attachments
    write_engine(dataclasses.replace(engine, plans=donor.plans))
    add_probes(model, [{"x:0": batch(2, seed=1)}])
    return model


def call(served):
    return served.signatures["serving_default"](x=batch(4))["y"]


@pytest.mark.parametrize("batches", [(1, 2, 8), (4, 4, 4)])
def test_a_wrong_plan_is_caught_on_loading(batches):
    served = passes.trt.load(with_plan_for(SCALE, batches), strict=True)
    np.testing.assert_array_equal(call(served), scaled(batch(4)))
    assert served.statistics.builds == 0

    wrong = with_plan_for(SCALE * 2, batches)
    with pytest.raises(FallbackError, match="fails the self-check"):
        call(passes.trt.load(wrong, strict=True))
    with pytest.warns(WrongPlanWarning, match="without fusions passes"):
        y = call(served := passes.trt.load(wrong))
    np.testing.assert_array_equal(y, scaled(batch(4)))
    assert (served.statistics.rebuilds, served.statistics.engine_calls) == (1, 1)
