import tensorflow as tf
from numpy.testing import assert_allclose

import passes
from passes.execute.loader import loaded_session
from passes.formats.files import wire
from tests.formats.models import SPEC, X, weight


def test_a_saved_model_loads_although_its_frozen_graph_is_too_large_for_protobuf(tmp_path, monkeypatch):
    module, kernel = tf.Module(), weight(shape=(64, 1024))
    module.kernel = tf.Variable(kernel)
    tf.saved_model.save(module, str(tmp_path), tf.function(lambda x: {"y": x @ module.kernel}, [SPEC]))
    passes.Pipeline("default").run(model := passes.load(tmp_path))
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", kernel.nbytes)
    monkeypatch.delattr("bindings.tensorflow.import_graph")
    signature = model.signatures["serving_default"]
    with loaded_session(model, None) as session:
        y = session.run(signature.outputs["y"], {signature.inputs["x"]: X})
    assert_allclose(y, X @ kernel, atol=1e-5)
