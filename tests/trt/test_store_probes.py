import numpy as np
import tensorflow as tf

import passes
from passes.trt.conversion.store_probes import FIRST_SAMPLE
from passes.trt.engines import probe
from passes.trt.engines.node import find_engines
from tests.graphs import Traced
from tests.trt.serving.models import batch
from tests.trt.test_probes import probes_of


def test_a_conversion_stores_probes_if_it_has_samples_or_is_asked_to():
    def converted(**options):
        model = Traced(lambda x: tf.tanh(x * 2 + 1), {"x": [None, 3]}, x=batch(1)).load()
        passes.trt.convert(model, precision="fp16", **options)
        assert FIRST_SAMPLE not in model.metadata
        return model

    (stored,) = probes_of(converted(samples=(batch(2, seed) for seed in (5, 6))))
    np.testing.assert_array_equal(stored.corners[0], batch(2, 5))
    assert len(probes_of(converted(self_check=True))) == 1
    for model in (converted(), converted(samples=[batch(2)], self_check=False)):
        assert probe.probe_name(find_engines(model)[0]) is None
