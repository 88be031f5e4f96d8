import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import passes
from bindings import MissingExtraError, cuda, tensorrt
from passes.ir import DType, GraphpassError, Model
from passes.testing.backend import InterpreterBackend
from passes.trt import plugins
from passes.trt.engines import build
from passes.trt.runtime import EngineError
from passes.trt.serving import FallbackError, FallbackWarning, hooks
from tests.graphs import Traced, v1_control_flow
from tests.trt.plugins.registered import lgamma_example, registered
from tests.trt.runtime import simulated
from tests.trt.serving import models
from tests.trt.serving.models import batch, chain, scaled

WORDS = ["ant", "bee", "cat"]


class Mixed(tf.Module):
    """A string lookup, an engine, an op that TensorRT lacks, an engine."""

    def __init__(self, vocabulary):
        index = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            vocabulary, tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.table = tf.lookup.StaticHashTable(lines, -1)
        self.scale = tf.Variable(np.linspace(0.5, 2, 2_500, dtype=np.float32))

    @tf.function(input_signature=[tf.TensorSpec([None, 1], tf.string, "words")])
    def __call__(self, words):
        ids = tf.cast(self.table.lookup(words), tf.float32)
        hidden = tf.math.digamma(tf.abs(ids * self.scale) + 1.5)
        return {"scores": tf.nn.relu(hidden * 3 - 1), "words": words}


def words(size, seed=0):
    return np.random.default_rng(seed).choice([*WORDS, "unknown"], (size, 1))


def test_an_empty_input_gets_the_functions_results_inside_tensorflow():
    def function(x):
        rows = tf.strings.to_number(tf.strings.as_string(x))
        return tf.reduce_sum(tf.tanh(rows) * 2, 0) + 1

    passes.trt.convert(model := Traced(function, {"x": [None, 3]}, x=batch(2)).load())
    signature = passes.trt.load(model, strict=True, backend=InterpreterBackend()).signatures[
        "serving_default"
    ]
    assert signature.needs_tensorflow
    assert_array_equal(*signature(batch(0)).values(), np.ones(3, np.float32), strict=True)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    (folder / "vocabulary.txt").write_text("\n".join(WORDS))
    module = Mixed(str(folder / "vocabulary.txt"))
    tf.saved_model.save(module, str(folder / "original"), signatures=module.__call__)
    model = passes.load(folder / "original")
    report = passes.trt.convert(model, shapes={"words": [((1, 1), (4, 1), (8, 1))]}, exclude_ops=["Digamma"])
    assert len(report.engines) == 2
    model.save(folder / "converted")
    return module, folder / "converted"


@pytest.fixture
def quick_builds(monkeypatch):
    monkeypatch.setattr(build, "compile_network", lambda network, settings, profile: b"plan")


def serve(model, **options):
    if "backend" not in options:
        options["backend"] = InterpreterBackend()
    served = passes.trt.load(model, **options)
    return served, served.signatures["serving_default"]


def test_a_mixed_model_from_eight_threads(mixed):
    module, path = mixed
    served, signature = serve(path, strict=True)
    assert signature.needs_tensorflow

    @tf.function(input_signature=[tf.TensorSpec([None, 1], tf.string)])
    def traced(words):
        outputs = signature(words=words)
        assert outputs["scores"].shape.as_list() == [None, 2_500]
        return outputs

    callers = [lambda x: signature(words=x), lambda x: signature(words=tf.constant(x)), traced]

    def call(seed):
        x = words(1 + seed % 8, seed)
        outputs = callers[seed % 3](x)
        assert tf.is_tensor(outputs["scores"]) == bool(seed % 3)
        assert_allclose(outputs["scores"], module(x)["scores"], rtol=1e-5, atol=1e-5)
        assert_array_equal(outputs["words"], x.astype(bytes))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(96)))
    assert str(served.statistics) == "192 engine calls"


def test_a_mixed_model_falls_back_and_an_unconverted_one_just_runs(mixed):
    module, path = mixed
    x = words(9)
    served, signature = serve(passes.load(path))
    with pytest.warns(FallbackWarning):
        assert_allclose(signature(x)["scores"], module(x)["scores"], rtol=1e-5, atol=1e-5)
    assert served.statistics.fallbacks == {"shape-out-of-range": 2}
    served, signature = serve(path.with_name("original"))
    assert_allclose(signature(x)["scores"], module(x)["scores"], rtol=1e-5, atol=1e-5)
    assert str(served.statistics) == "no engine ran"


EXIT_WHILE_BUSY = """
import sys, time
import passes
from passes.testing.backend import InterpreterBackend
import tensorflow as tf
from tensorflow.python.eager import context

class Slow(InterpreterBackend):
    def scope(self):
        time.sleep(0.02)
        return super().scope()

served = passes.trt.load(sys.argv[1], backend=Slow(), strict=True)
signature = served.signatures["serving_default"]
data = tf.data.Dataset.from_tensors([["bee"]]).repeat().map(lambda words: signature(words=words)["scores"])
ant = tf.constant([["ant"]])
traced = tf.function(lambda: signature(words=ant)).get_concrete_function()
batches = iter(data.prefetch(50))
next(batches)
context.set_execution_mode(context.ASYNC)
results = [signature(words=tf.constant([["ant"]])) for _ in range(2)]
results += [traced() for _ in range(5)]
print(served.statistics.engine_calls > 0)
"""


def test_the_process_exits_cleanly_with_calls_in_flight(mixed):
    command = [sys.executable, "-c", EXIT_WHILE_BUSY, mixed[1]]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (finished.returncode, finished.stdout) == (0, "True\n"), finished.stderr
    assert "AutoGraph" not in finished.stderr


def fail_with(error):
    def fail(*arguments):
        raise error

    return fail


def arrange(cause, monkeypatch):
    """A model whose engine cannot run on a batch of 3, and the options to load it with."""
    model = chain("engine", batches=[(1, 1, 2)] if cause == "shape-out-of-range" else [])
    backend = InterpreterBackend()
    if cause == "no-gpu":
        monkeypatch.setattr(cuda, "device", fail_with(cuda.NoDeviceError("no GPU here")))
    elif cause == "no-tensorrt":
        simulated.install(monkeypatch)
        monkeypatch.setattr(tensorrt, "library", fail_with(MissingExtraError("Engines need TensorRT")))
    elif cause == "build-failed":
        monkeypatch.setattr(build, "compile_network", fail_with(build.BuildFailure("too big")))
    elif cause == "run-failed":
        backend.load = fail_with(EngineError("CUDA_ERROR_OUT_OF_MEMORY"))
    return model, {"backend": None if cause.startswith("no-") else backend}


@pytest.mark.parametrize(
    "cause", ["no-gpu", "no-tensorrt", "shape-out-of-range", "build-failed", "run-failed"]
)
def test_each_cause_of_fallback(cause, monkeypatch, quick_builds):
    model, options = arrange(cause, monkeypatch)
    served, signature = serve(model, **options)
    x = batch(3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for call in (signature, lambda x: signature(x=tf.constant(x)), tf.function(lambda x: signature(x=x))):
            assert_array_equal(call(x=x)["y"], scaled(x))
    (warning,) = [each for each in caught if each.category is FallbackWarning]
    statistics = served.statistics
    assert (statistics.fallbacks, statistics.engine_calls) == ({cause: 3}, 0)
    assert str(statistics).endswith(f"3 fallbacks\n{warning.message}")

    _, signature = serve(model, strict=True, **options)
    for given in (x, tf.constant(x)):
        with pytest.raises(FallbackError, match="strict=True"):
            signature(x=given)
    with pytest.raises(tf.errors.OpError, match="strict=True"):
        tf.function(lambda x: signature(x=x))(x)


def test_the_native_function_does_not_run_beside_the_engine(quick_builds):
    model = chain("engine")
    served, signature = serve(model, backend=(backend := InterpreterBackend()))
    backend.load = lambda plan, kernels, node, profile: InterpreterBackend().load(
        plan, kernels, passes.trt.engines.node.find_engines(chain("engine", op="Neg"))[0], profile
    )
    for _ in range(10):
        assert_array_equal(signature(x=tf.constant(batch(2)))["y"], 1 - batch(2) * models.SCALE)
    assert served.statistics.engine_calls == 10


def test_the_example_plugin_and_its_reference_match_tensorflow(quick_builds):
    model, x = chain("engine", "Lgamma", "engine"), batch(5)
    with lgamma_example():
        served, with_plugin = serve(model, strict=True)
    _, without = serve(model, strict=True)
    assert with_plugin.needs_tensorflow is None and "Lgamma" in without.needs_tensorflow
    for outputs in (with_plugin(x=x), with_plugin(x=tf.constant(x)), without(x=x)):
        assert_allclose(outputs["y"], models.around_lgamma(x), rtol=1e-5)
    assert served.statistics.plugin_calls == 2


def test_a_plugin_that_declines_leaves_the_op_to_tensorflow(quick_builds):
    with registered("Lgamma", fail_with(plugins.Unsupported("not today"))) as plugin:
        plugin.reference(lambda x: x)
        served, signature = serve(chain("engine", "Lgamma", "engine"))
    with pytest.warns(FallbackWarning, match="not today"):
        assert_allclose(signature(x=batch(2))["y"], models.around_lgamma(batch(2)), rtol=1e-5)
    assert served.statistics.fallbacks == {"plugin-declined": 1}


def test_a_custom_op_falls_back_to_its_reference(quick_builds):
    with registered("Halve", lambda x: x.like()) as plugin:
        plugin.reference(lambda x: x / 2)
        served, signature = serve(chain("engine", "Halve", batches=[(1, 1, 1)]))
    assert_array_equal(signature(x=tf.constant(batch(1)))["y"], scaled(batch(1)) / 2)
    with pytest.warns(FallbackWarning):
        assert_array_equal(signature(x=batch(2))["y"], scaled(batch(2)) / 2)
    assert served.statistics.plugin_calls == 1


def test_islands_never_close_a_cycle():
    model = Model()
    graph, first = model.graph, models.add_engine(models.placeholder(model))
    near = graph.add("Lgamma", [first])
    far = graph.add("Zeta", [near.output, graph.add("Digamma", [first]).output])
    last = models.add_engine(far.output)
    found = hooks.islands(graph, {first.node, last.node, near, far})
    assert found == [[first.node, near], [far, last.node]]


@pytest.mark.parametrize("v1", [False, True])
def test_engines_inside_control_flow(v1, quick_builds):
    def loop(x):
        def body(turn, x):
            x = tf.cond(tf.equal(turn % 2, 0), lambda: tf.math.digamma(tf.abs(x * 2) + 1), lambda: x + 1)
            return turn + 1, x

        return tf.while_loop(lambda turn, x: turn < 4, body, [0, x])[1]

    with v1_control_flow() if v1 else warnings.catch_warnings():
        graph = Traced(lambda x: tf.abs(loop(tf.abs(x * 3) + 1) * 2) + 1, x=batch(2))
    model = graph.load()
    passes.trt.convert(model, exclude_ops=["Digamma"])
    served, signature = serve(model, strict=True)
    assert_allclose(signature(x=batch(2))["out0"], graph.run()[0], rtol=1e-5)
    assert served.statistics.engine_calls >= 2


def test_tables_of_two_graphs_are_initialized_and_kept_apart(tmp_path):
    signatures = []
    for number in (1, 2):
        with tf.Graph().as_default() as graph:
            table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int32, shared_name="table")
            tf.raw_ops.LookupTableImportV2(table_handle=table, keys=["a"], values=[number], name="init")
            key = tf.compat.v1.placeholder(tf.string, [None], "key")
            tf.raw_ops.LookupTableFindV2(table_handle=table, keys=key, default_value=0, name="value")
        (path := tmp_path / f"{number}.pb").write_bytes(graph.as_graph_def().SerializeToString())
        signatures.append(serve(path)[1])
    assert [signature(key=["a", "b"])["value"].tolist() for signature in signatures] == [[1, 0], [2, 0]]
    assert signatures[0].structured_outputs["value"].dtype == tf.int32
    assert signatures[0].inputs["key"].dtype is DType.STRING


def test_two_graphs_may_have_functions_of_one_name(quick_builds):
    signatures = [serve(chain("engine", scale=scale))[1] for scale in (models.SCALE, models.SCALE * 2)]
    for signature, scale in zip(signatures, (models.SCALE, models.SCALE * 2)):
        assert_array_equal(signature(x=tf.constant(batch(2)))["y"], scaled(batch(2), scale))


def test_tensorflows_errors_reach_numpy_callers_as_ours():
    graph = Traced(lambda x: tf.debugging.check_numerics(x, "bad x"), x=batch(1))
    _, signature = serve(graph.load())
    with pytest.raises(GraphpassError, match="bad x"):
        signature(x=batch(1) * np.nan)
