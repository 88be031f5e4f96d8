import shutil

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import passes
from passes.ir import GraphpassError
from passes.testing.backend import InterpreterBackend
from passes.trt import tftrt as trt
from passes.trt.engines import build
from passes.trt.engines.node import find_engines
from passes.trt.tftrt import profiles
from tests.trt.engines import normal

pytestmark = pytest.mark.filterwarnings("ignore::passes.trt.serving.FallbackWarning")

WEIGHTS = normal(32, 32) / 8


def expected(data, offset):
    return np.maximum(np.matmul(data, WEIGHTS) - offset, 0) * 2


def inputs(size):
    return normal(size, 32), normal(32, seed=1)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    specs = [tf.TensorSpec([32], name="offset"), tf.TensorSpec([None, 32], name="data")]
    module.run = tf.function(
        lambda offset, data: {"y": tf.nn.relu(data @ module.weights - offset) * 2}, specs, autograph=False
    )
    tf.saved_model.save(module, path := str(tmp_path_factory.mktemp("original")), module.run)
    return path


@pytest.fixture
def builds(monkeypatch):
    """The range of the batch in each plan that is built."""
    built = []

    def compile_network(network, settings, profile):
        built.extend(tuple(shape[0] for shape in each) for each in profile if len(each[0]) == 2)
        return b"plan"

    monkeypatch.setattr(build, "compile_network", compile_network)
    return built


def test_a_tftrt_script_runs_with_only_its_import_changed(original, tmp_path, capsys):
    params = trt.DEFAULT_TRT_CONVERSION_PARAMS._replace(precision_mode=trt.TrtPrecisionMode.FP16)
    converter = trt.TrtGraphConverterV2(input_saved_model_dir=original, conversion_params=params)
    function = converter.convert()
    converter.build(input_fn=lambda: [[tf.constant(each) for each in inputs(4)]])
    converter.summary()
    converter.save(tmp_path / "fast")
    assert "engines: 1; ops converted: 4 of 4" in capsys.readouterr().out

    data, offset = inputs(3)
    assert list(function.structured_outputs) == ["y"]
    served = passes.trt.load(tmp_path / "fast", backend=InterpreterBackend(), strict=True)
    for outputs in (
        function(data, offset),
        function(offset=offset, data=data),
        tf.saved_model.load(str(tmp_path / "fast")).signatures["serving_default"](offset=offset, data=data),
        served.signatures["serving_default"](offset=tf.constant(offset), data=tf.constant(data)),
    ):
        assert_allclose(outputs["y"].numpy(), expected(data, offset), atol=2e-2)
    assert find_engines(passes.load(tmp_path / "fast"))[0].settings.precision == "fp16"


@pytest.mark.parametrize(
    ("strategy", "batches"),
    [
        (None, [(1, 5, 5)]),
        ("Range", [(2, 5, 5)]),
        ("optimal", [(5, 5, 5), (2, 2, 2)]),
        ("Range+Optimal", [(5, 5, 5), (2, 2, 2), (2, 5, 5)]),
        ("ImplicitBatchModeCompatible", [(1, 5, 5)]),
    ],
)
def test_each_strategy_builds_its_plans_once(original, builds, strategy, batches, tmp_path):
    converter = trt.TrtGraphConverterV2(
        original, use_dynamic_shape=bool(strategy), dynamic_shape_profile_strategy=strategy
    )
    converter.convert()
    converter.build(lambda: [inputs(5), dict(zip(("data", "offset"), inputs(2))), inputs(5)])
    converter.save(tmp_path / "fast")
    assert builds == batches


def test_an_implicit_batch_has_a_plan_for_each_other_size():
    found = profiles.implicit_batch([((4, 8),), ((2, 9),), ((6, 8),)], [True])
    assert found == [(((1, 8), (6, 8), (6, 8)),), (((1, 9), (2, 9), (2, 9)),)]


@pytest.mark.filterwarnings("ignore:no layer is INT8")
def test_int8_calibrates_on_what_the_function_yields(original, builds, tmp_path, monkeypatch):
    calls, convert = [], passes.trt.convert
    monkeypatch.setattr(
        "passes.trt.tftrt.converter.convert",
        lambda *given, **options: calls.append(options) or convert(*given, **options),
    )
    converter = trt.TrtGraphConverterV2(original, precision_mode="INT8")
    with pytest.raises(GraphpassError, match="give calibration_input_fn"):
        converter.convert()
    converter.convert(calibration_input_fn=lambda: (inputs(size) for size in (4, 8)))
    converter.save(tmp_path / "fast")
    assert calls[-1]["precision"] == "INT8"
    assert [sample["data"].shape for sample in calls[-1]["samples"]] == [(4, 32), (8, 32)]


def test_saving_replaces_an_earlier_result_and_nothing_else(original, builds, tmp_path):
    converter = trt.TrtGraphConverterV2(original)
    converter.convert()
    for _ in range(2):
        converter.save(tmp_path / "fast")
    (kept := tmp_path / "fast/assets.extra/warmup").write_text("mine")
    for path, message in ((tmp_path / "fast", "already exists"), (original, "never replaced")):
        with pytest.raises(GraphpassError, match=message):
            converter.save(path)
    assert kept.read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision_mode": "FP8"}, "precision_mode must be"),
        ({"minimum_segment_size": -2}, "at least 1"),
        ({"use_dynamic_shape": True, "dynamic_shape_profile_strategy": "Best"}, "must be one of Range"),
        ({"input_saved_model_signature_key": "other"}, "no signature 'other'"),
    ],
)
def test_bad_arguments(original, options, message):
    with pytest.raises(GraphpassError, match=message):
        trt.TrtGraphConverterV2(original, **options).convert()


def test_calls_out_of_order_and_wrong_inputs(original):
    converter = trt.TrtGraphConverterV2(original)
    with pytest.raises(GraphpassError, match=r"convert\(\) before build"):
        converter.build(list)
    converter.convert()
    for input_fn, message in ((list, "yields nothing"), (lambda: [normal(2, 32)], "takes the inputs")):
        with pytest.raises(GraphpassError, match=message):
            converter.build(input_fn)


def test_the_names_of_tf_experimental_tensorrt(original, builds):
    params = trt.ConversionParams(max_workspace_size_bytes=trt.DEFAULT_TRT_MAX_WORKSPACE_SIZE_BYTES)
    strategy = trt.PROFILE_STRATEGY_OPTIMAL
    assert strategy in trt.supported_profile_strategies()
    function = trt.Converter(original, None, None, True, strategy, conversion_params=params).convert()
    assert [tensor.shape.as_list() for tensor in function.inputs] == [[None, 32], [32]]
    assert [tensor.dtype for tensor in function.outputs] == [tf.float32]
    assert "_graphpass_engine" in str(function.graph.as_graph_def())


def test_a_minimum_segment_size_of_minus_one_converts_nothing(original, capsys):
    (converter := trt.Converter(original, minimum_segment_size=-1)).convert()
    converter.summary()
    assert "engines: 0" in capsys.readouterr().out


def test_a_model_with_files_of_its_own_is_saved_twice(original, builds, tmp_path):
    source = shutil.copytree(original, tmp_path / "original")
    (source / "assets.extra").mkdir()
    (source / "assets.extra/labels.txt").write_text("cat")
    (converter := trt.Converter(source)).convert()
    for _ in range(2):
        converter.save(tmp_path / "fast")
    assert (tmp_path / "fast/assets.extra/labels.txt").read_text() == "cat"
