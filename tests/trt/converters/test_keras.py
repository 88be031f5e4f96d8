import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import passes
from passes.testing.backend import InterpreterBackend

LAYERS = {
    "gru": lambda: keras.layers.GRU(4),
    "lstm sequences": lambda: keras.layers.LSTM(4, return_sequences=True),
    "bidirectional gru": lambda: keras.layers.Bidirectional(keras.layers.GRU(4, return_sequences=True)),
}


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize(("name", "masks"), list(zip(LAYERS, [False, True, True])))
def test_a_recurrent_model_of_any_length_is_one_engine(name, masks, tmp_path):
    keras.utils.set_random_seed(0)
    tokens = keras.Input([None], dtype="int32", name="tokens")
    network = keras.Model(tokens, LAYERS[name]()(keras.layers.Embedding(9, 3, mask_zero=masks)(tokens)))
    network.export(tmp_path, verbose=False)
    model = passes.load(tmp_path)
    report = passes.trt.convert(model, shapes={"tokens": [((1, 2), (2, 5), (4, 9))]}, require_full=True)
    assert len(report.engines) == 1
    served = passes.trt.load(model, strict=True, backend=InterpreterBackend()).signatures["serving_default"]
    for given in (np.int32([[3, 1]]), np.int32([[1, 2, 8, 0, 0], [0, 4, 0, 5, 6]])):
        assert_allclose(served(given)["output_0"], network(tf.constant(given)), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_a_recurrent_model_that_masks_its_features_builds_in_16_bits(precision, tmp_path):
    keras.utils.set_random_seed(0)
    rows = keras.Input([5, 3], name="rows")
    network = keras.Model(rows, keras.layers.GRU(4)(keras.layers.Masking()(rows)))
    network.export(tmp_path, verbose=False)
    model = passes.load(tmp_path)
    passes.trt.convert(model, precision=precision, shapes={"rows": [(2, 5, 3)]}, require_full=True)
    served = passes.trt.load(model, strict=True, backend=InterpreterBackend()).signatures["serving_default"]
    given = np.float32(np.linspace(-1, 1, 30).reshape(2, 5, 3) * (np.arange(5) < 3)[:, None])
    assert_allclose(served(given)["output_0"], network(given), atol=1e-2)
