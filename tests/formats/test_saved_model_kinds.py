import numpy as np
import pytest
import tensorflow as tf

import passes
from bindings.tensorflow import plain_session
from passes.formats.graphdef.parsing import parse
from tests.formats.kinds import KINDS
from tests.formats.models import SPEC, Rewritten, X, save_v2, v1, weight


def tag_sets(path):
    return sorted(
        list(each.meta_info_def.tags) for each in parse((path / "saved_model.pb").read_bytes()).meta_graphs
    )


def in_a_session(path, tags):
    """Every signature twice over, as TensorFlow Serving runs them, so that a change of state shows."""
    with plain_session() as session, session.graph.as_default():
        signatures = v1.saved_model.load(session, tags, str(path)).signature_def
        return [
            session.run(
                {name: info.name for name, info in signatures[key].outputs.items()},
                {info.name: X for info in signatures[key].inputs.values()},
            )
            for key in 2 * sorted(key for key in signatures if not key.startswith("__"))
        ]


def as_objects(path, tags):
    loaded = tf.saved_model.load(str(path), tags)
    functions = [loaded.signatures[key] for key in 2 * sorted(loaded.signatures)]
    results = [
        each(**dict.fromkeys(each.structured_input_signature[1], tf.constant(X))) for each in functions
    ]
    return [*results, *([loaded.serve(X)] if hasattr(loaded, "serve") else [])]


def assert_alike(got, wanted):
    tf.nest.map_structure(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5), got, wanted)


@pytest.mark.parametrize("kind", KINDS)
def test_both_loaders_get_the_same_results_after_optimizing_and_then_converting(tmp_path, kind):
    KINDS[kind](path := tmp_path / "model")
    runs = [(run, tags) for run in (in_a_session, as_objects) for tags in tag_sets(path)]
    wanted = [run(path, tags) for run, tags in runs]
    for name, rewrite in (
        ("optimized", passes.Pipeline.parse("default").run),
        ("converted", passes.trt.convert),
    ):
        # Where there are two tag sets, each is rewritten once.
        rewrite(model := passes.load(path, tags=tag_sets(path)[0 if name == "optimized" else -1]))
        model.save(path := tmp_path / name)
        assert_alike([run(path, tags) for run, tags in runs], wanted)


def test_a_model_without_signatures_keeps_its_methods_and_their_structured_arguments(tmp_path):
    module = tf.Module()
    module.table = tf.Variable(weight())
    sparse, ragged = tf.sparse.from_dense(X), tf.ragged.constant([[1, 2], [3]])

    @tf.function
    def mix(inputs, scale=1.0):
        product = tf.sparse.sparse_dense_matmul(inputs["sparse"], module.table) * scale
        return {"dense": product + inputs["x"], "rows": (tf.gather(module.table, inputs["ragged"]), None)}

    specs = {
        "x": SPEC,
        "sparse": tf.SparseTensorSpec(SPEC.shape),
        "ragged": tf.RaggedTensorSpec([None, None], tf.int32),
    }
    module.mix = mix
    for scale in (1.0, 2.0):
        mix.get_concrete_function(specs, scale)
    tf.saved_model.save(module, str(tmp_path / "model"))
    passes.Pipeline.parse("default").run(model := passes.load(tmp_path / "model"))
    model.save(tmp_path / "out")
    assert not model.variables
    loaded, inputs = tf.saved_model.load(str(tmp_path / "out")), {"x": X, "sparse": sparse, "ragged": ragged}
    for scale in (1.0, 2.0):
        got, wanted = (each.mix(inputs, scale) for each in (loaded, module))
        assert_alike(got["dense"], wanted["dense"])
        assert got["rows"][0].to_list() == wanted["rows"][0].to_list()


class Optimizer(tf.Module):
    """Like that of Keras 2, it is revived as an instance that makes a variable of its own."""

    def __init__(self):
        self.iterations = tf.Variable(0)


def test_an_object_that_loses_its_variables_is_not_revived_as_its_class(tmp_path):
    loading = tf.__internal__.saved_model.load
    registration = loading.VersionedTypeRegistration(lambda proto: Optimizer(), 1, 1, 1)
    loading.register_revived_type("an_optimizer", lambda each: type(each) is Optimizer, [registration])
    kernel = tf.Variable(weight())
    result = Rewritten(
        save_v2(tmp_path / "model", lambda x: x @ kernel, kernel=kernel, optimizer=Optimizer())
    )
    assert result.frozen == 2


def test_weights_that_keras_lists_twice_are_frozen(cases):
    model = passes.load(cases / "models/hub_llama/saved_model")
    assert passes.Pipeline("default").run(model).ops_after["ReadVariableOp"] == 0
