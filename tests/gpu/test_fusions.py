"""The values of real plans in which a fusion has fired, and `tune` on a real GPU."""

import numpy as np
import pytest

import passes
from benchmarks.zoo.exported import TOLERANCES, relative_error
from passes.ir.outlining import Subgraph, extract_function
from passes.trt.engines.build import build_plan
from passes.trt.engines.node import find_engines
from passes.trt.engines.settings import EngineSettings
from passes.trt.runtime import Engine
from passes.trt.tuning.moves import Move
from passes.trt.tuning.report import TuningSection

tf = pytest.importorskip("tensorflow")

from tests.graphs import Traced, assert_same  # noqa: E402
from tests.trt.engines import conv, normal  # noqa: E402


def dense(x, width, seed):
    return tf.matmul(x, normal(x.shape[-1], width, seed=seed) / np.float32(x.shape[-1] ** 0.5))


def attention(x):
    rows, heads = tf.reshape(x, [-1, 64]), [tf.shape(x)[0], -1, 2, 32]
    q, k, v = (tf.transpose(tf.reshape(dense(rows, 64, seed), heads), [0, 2, 1, 3]) for seed in range(3))
    return tf.nn.softmax(tf.matmul(q, k, transpose_b=True) / 6) @ v


def conv1d(x):
    for stride in (1, 2):
        x = tf.nn.gelu(
            tf.nn.conv1d(tf.pad(x, [[0, 0], [1, 1], [0, 0]]), normal(3, 64, 64) / 14, stride, "VALID")
        )
    return x


def inception(x):
    inputs = x, x, tf.nn.avg_pool2d(x, 3, 1, "SAME")
    return tf.concat([tf.nn.relu(conv(each, 1, 16, seed=seed)) for seed, each in enumerate(inputs)], 3)


def dense_block(x):
    joined = tf.concat([x, conv(x, 1, 32)], 3)
    return conv(tf.nn.relu(joined * normal(96) + normal(96, seed=1)), 1, 32)


def layer_scale(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    x = tf.nn.batch_normalization(x, mean, variance, normal(64), normal(64, seed=1), 1e-5)
    return tf.matmul(tf.nn.relu(dense(x, 128, 0)), normal(128, 64) * np.float32(1e-7))


def recurrent(x):
    count = tf.shape(x)[0]
    inputs = tf.TensorArray(tf.float32, count).unstack(x)

    def step(time, state):
        return time + 1, tf.tanh(dense(inputs.read(time), 64, 0) + dense(state, 64, 1))

    return tf.while_loop(lambda time, state: time < count, step, (0, tf.zeros_like(x[0])))[1]


SEQUENCE, IMAGE = (4, 24, 64), (2, 14, 14, 64)
CASES = {
    "slice-heads": (attention, SEQUENCE),
    "pad-conv1d": (conv1d, SEQUENCE),
    "pool-last": (inception, IMAGE),
    "merge-convolutions": (inception, IMAGE),
    "concat-norm": (dense_block, IMAGE),
    "rescale-weights": (layer_scale, SEQUENCE),
    "hoist-projection": (recurrent, SEQUENCE),
}
# Only a static plan has a concat of known size.
SIZES = [
    (name, is_static) for name in CASES for is_static in (True, False) if is_static or name != "concat-norm"
]


def converted(function, shape, is_static=True, **options):
    graph = Traced(function, {"x": [None, None, *shape[2:]]}, x=normal(*shape))
    wanted = shape if is_static else ((1, 4, *shape[2:]), shape, (8, 32, *shape[2:]))
    model = graph.load()
    return graph, model, passes.trt.convert(model, precision="fp16", shapes={"x": [wanted]}, **options)


def assert_serves_right(graph, model, path):
    model.save(path)
    served = passes.trt.load(path, strict=True, cache_dir=path.parent / "cache")
    (signature,) = served.signatures.values()
    (got,) = signature(x=graph.feeds["x:0"]).values()
    assert relative_error(got, *graph.run()) < TOLERANCES["fp16"]
    assert (served.statistics.engine_calls, served.statistics.builds) == (1, 0)


@pytest.mark.parametrize(("name", "is_static"), SIZES)
def test_a_fused_plan_matches_tensorflow(name, is_static, tmp_path):
    fusions = Move(f"engine-{name}", f"engine-{name}").apply(passes.Pipeline("engine"))
    graph, model, report = converted(*CASES[name], is_static, fusions=fusions, require_full=True)
    assert any(each.fired for each in report.pipeline.passes if each.name == f"engine-{name}")
    assert_serves_right(graph, model, tmp_path / "model.pb")


def test_constant_results_are_written_on_every_call():
    def sizes(x):
        shape = tf.shape(tf.tanh(x))
        return tf.tanh(x), shape, shape[0] > 1, shape[0] > 9, tf.cast(shape[1], tf.int64)

    graph = Traced(sizes, {"x": [None, None]}, x=normal(2, 3))
    nodes = [node for node in graph.load().graph.sorted_nodes() if node.op not in ("Const", "Placeholder")]
    segment, wanted = Subgraph.of(nodes), dict(zip(graph.outputs, graph.run()))
    engine = Engine(build_plan(extract_function(segment, "engine"), EngineSettings(), (((2, 3),) * 3,)))
    for _ in range(3):
        outputs = dict(zip((port.name for port in engine.outputs), engine(graph.feeds["x:0"])))
        for index, value in enumerate(segment.outputs):
            assert_same(outputs[f"output_{index}"], wanted[value.name], atol=1e-3)


def test_a_tuned_model_is_right_and_keeps_its_probe_and_kernels(tmp_path, figures):
    graph, model, _ = converted(inception, IMAGE, self_check=True, compile_kernels=True)
    (search,) = passes.Pipeline("tune{seconds=120,jobs=3}").run(model).sections[TuningSection].shapes
    figures(speedup=search.speedup, trials=[vars(each) for each in search.trials])
    assert any(each.milliseconds for each in search.trials)
    assert not [each for each in search.trials if each.verdict in ("wrong", "failed")]
    (engine,) = find_engines(model)
    kinds = sorted(name.rpartition(b".")[2] for name in engine.node.attrs["_graphpass_attachments"])
    assert kinds == [b"kernels", b"npz", b"plan"]
    assert_serves_right(graph, model, tmp_path / "model.pb")
