"""Engines among checks, host ops, variables, loops and TensorFlow's own ops."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import passes
from passes.ir import GraphpassError

tf = pytest.importorskip("tensorflow")

from tests.graphs import Traced  # noqa: E402
from tests.trt.network.test_workarounds import OF_A_FILL  # noqa: E402
from tests.trt.test_checks import CASES, IDS, SHAPES, X, layer  # noqa: E402

pytestmark = pytest.mark.gpu


def serve(model, **options):
    passes.trt.convert(model, **options)
    served = passes.trt.load(model, strict=True)
    return served, served.signatures["serving_default"]


@pytest.mark.parametrize("name", CASES)
def test_a_check_raises_and_leaves_the_engine_sound(name, gpu):
    function, good, bad = CASES[name]
    graph = Traced(function, SHAPES, **{"ids" if good is IDS else "x": good})
    served, signature = serve(graph.load())
    (wanted,) = graph.run()
    for place in [np.asarray, gpu.to_device] * 4:
        assert_allclose(signature(place(good))["out0"], wanted, rtol=5e-3, atol=1e-3)
        with pytest.raises(GraphpassError, match="told you"):
            signature(place(bad))
    assert signature.needs_tensorflow is None and served.statistics.engine_calls >= 8


@pytest.mark.parametrize("five", OF_A_FILL.values(), ids=OF_A_FILL)
def test_arithmetic_on_a_fill_keeps_the_order_of_its_operands(five):
    _, signature = serve(Traced(lambda x: x * five(x), {"x": [None, 4]}, x=X).load(), min_segment_size=1)
    assert_allclose(signature(X)["out0"], 5 * X, rtol=1e-5)


def test_a_decoders_general_plan_is_right_whatever_batch_sizes_came_before(cases):
    folder = cases / "models/hf_gpt2_generate"
    model = passes.load(folder / "saved_model")
    passes.trt.convert(model)
    served = passes.trt.load(model, strict=True, specialize=False)
    arrays = [np.load(folder / f"{name}.npy") for name in ("in0", "in1", "out0")]
    # Its prompt has 8 tokens, so each step has as many rows as the prompt of an eighth of the batch.
    for batch in (1, 8, 2, 16, 32, 4, 24, 3):
        ids, mask, wanted = (np.resize(each, (batch, *each.shape[1:])) for each in arrays)
        got = served.signatures["serving_default"](input_ids=ids, attention_mask=mask)["tokens"]
        assert np.array_equal(got, wanted), batch
    assert served.statistics.builds == 0


def test_a_host_loop_around_an_engine_and_a_list(gpu):
    def function(x):
        return tf.map_fn(lambda row: tf.cumsum(layer(layer(row[None]))[0]), x)

    graph = Traced(function, SHAPES, x=X)
    served, signature = serve(graph.load(), exclude_ops=["Cumsum"])
    for place in [np.asarray, gpu.to_device] * 2:
        assert_allclose(signature(place(X))["out0"], graph.run()[0], rtol=5e-3)
    assert signature.needs_tensorflow is None and served.statistics.engine_calls >= 8


def test_state_stays_consistent_across_threads_and_tensorflow(tmp_path):
    module = tf.Module()
    module.state = tf.Variable(X)

    def step(x):
        return {"y": module.state.assign((module.state + x) * 2 / 2 + tf.abs(x))}

    def text(x):
        return {"y": tf.strings.as_string(tf.cast(module.state.assign_add(x)[0, 0], tf.int32))}

    spec = [tf.TensorSpec([2, 4], name="x")]
    functions = {"serving_default": step, "text": text}
    tf.saved_model.save(module, str(tmp_path), {key: tf.function(f, spec) for key, f in functions.items()})
    served, signature = serve(passes.load(tmp_path))
    ones = np.ones_like(X)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda turn: (signature if turn % 4 else served.signatures["text"])(ones), range(200)))
    assert_allclose(signature(0 * ones)["y"], X + 150 * 2 + 50)
    assert signature.needs_tensorflow is None and served.statistics.engine_calls == 151


def test_strings_around_an_engine_from_eight_threads():
    def function(words):
        x = tf.cast(tf.strings.to_hash_bucket_fast(words, 5), tf.float32)
        return layer(layer(x)), tf.strings.upper(words)

    words = np.array([list("abcd"), list("efgh")], "S").astype(object)
    graph = Traced(function, {"words": [None, 4]}, words=words)
    served, signature = serve(graph.load())
    wanted, traced = graph.run()[0], tf.function(lambda words: signature(words=words))
    callers = [
        signature,
        lambda words: signature(tf.constant(words)),
        lambda words: traced(tf.constant(words)),
    ]
    with ThreadPoolExecutor(8) as pool:
        for outputs in pool.map(lambda turn: callers[turn % 3](words), range(120)):
            assert_allclose(outputs["out0"], wanted, rtol=5e-3)
    assert signature.needs_tensorflow and served.statistics.engine_calls == 120
