"""A shape that a pass has fixed is declared by the saved model, which refuses others."""

import numpy as np
import pytest
import tensorflow as tf

import passes
import passes.trt
from passes.core.set_shapes import fix_input_shapes
from passes.formats import origin_of
from passes.manager.report import count_ops
from tests.formats.models import v1, v1_graph

REFUSALS = (tf.errors.InvalidArgumentError, TypeError, ValueError)
ONES = tf.ones([2, 4])


def fixed(folder, function, specs, shapes):
    """Optimized twice, since reading the first result must keep its checks."""
    module = tf.Module()
    module.serve = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(module, str(folder / "0"), module.serve)
    for step in (0, 1):
        model = passes.load(folder / str(step))
        assert count_ops(model)["EnsureShape"] == 0
        fix_input_shapes(model, {} if step else shapes)
        passes.Pipeline.parse("default").run(model)
        model.save(folder / str(step + 1))
    return tf.saved_model.load(str(folder / "2"))


@pytest.mark.parametrize("declared", [[None, 4], None])
@pytest.mark.parametrize("reads_values", [True, False])
def test_signature_and_method_declare_the_shape_and_refuse_another(tmp_path, declared, reads_values):
    def share(x):
        return (x if reads_values else 1) / tf.cast(tf.shape(x)[0], tf.float32)

    loaded = fixed(tmp_path, share, [tf.TensorSpec(declared, name="x")], {"x": [2, 4]})
    signature = loaded.signatures["serving_default"]
    assert signature.structured_input_signature[1]["x"].shape == [2, 4]
    assert loaded.serve.input_signature[0].shape == [2, 4]
    for call in (lambda x: signature(x=x)["output_0"], loaded.serve):
        assert np.all(call(ONES) == 0.5)
        with pytest.raises(REFUSALS):
            call(tf.ones([8, 4]))


def test_only_the_named_input_of_a_nested_structure_changes(tmp_path):
    z, b, a = (tf.TensorSpec(None, name=name) for name in "zba")
    loaded = fixed(
        tmp_path, lambda z, d: z + d["a"] * d["b"], [z, {"b": b, "a": a}], {"b": [None] * 2, "z": []}
    )
    specs = loaded.signatures["serving_default"].structured_input_signature[1]
    assert {key: spec.shape.rank for key, spec in specs.items()} == {"a": None, "b": 2, "z": 0}
    assert np.all(loaded.serve(tf.constant(1.0), {"a": ONES[0], "b": ONES}) == 2)
    inputs = origin_of(passes.load(tmp_path / "2")).meta.proto.signature_def["serving_default"].inputs
    assert {key for key, info in inputs.items() if info.tensor_shape.unknown_rank} == {"a"}


def test_conversion_gives_an_input_a_rank_that_the_saved_model_declares(tmp_path):
    serve = tf.function(lambda x: tf.tanh(x * 2 + 1), input_signature=[tf.TensorSpec(None, name="x")])
    tf.saved_model.save(tf.Module(), str(tmp_path / "model"), serve)
    model = passes.load(tmp_path / "model")
    assert len(passes.trt.convert(model, shapes={"x": [2, 4]}).engines) == 1
    model.save(tmp_path / "out")
    signature = tf.saved_model.load(str(tmp_path / "out")).signatures["serving_default"]
    assert signature.structured_input_signature[1]["x"].shape.as_list() == [None, None]
    assert signature(x=tf.ones([3, 5]))["output_0"].shape == [3, 5]
    with pytest.raises(REFUSALS):
        signature(x=tf.ones([3]))


def test_a_placeholder_with_a_default_is_declared_too(tmp_path):
    with v1_graph() as (session, _):
        x = v1.placeholder_with_default(tf.ones([2]), [None])
        v1.saved_model.simple_save(session, str(tmp_path / "model"), {"x": x}, {"y": -x})
    model = passes.load(tmp_path / "model")
    fix_input_shapes(model, {"x": [2]})
    model.save(tmp_path / "out")
    info = origin_of(passes.load(tmp_path / "out")).meta.proto.signature_def["serving_default"].inputs["x"]
    assert [dim.size for dim in info.tensor_shape.dim] == [2]
