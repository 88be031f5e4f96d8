import os
import shutil

import pytest
import tensorflow as tf

import passes
from passes.core.set_shapes import fix_input_shapes
from passes.formats.files.wire import field
from passes.formats.saved_model.warmup import WARMUP_FILE
from tests.formats.models import SPEC, X, save_v2


def spec(signature):
    return field(1, field(1, b"model") + (field(3, signature.encode()) if signature else b""))


def predict(signature, x=X):
    inputs = field(2, field(1, b"x") + field(2, tf.make_tensor_proto(x).SerializeToString()))
    return field(6, field(1, spec(signature) + inputs))


REQUESTS = {
    "default": predict(""),
    "one row": predict("serving_default", X[:1]),
    "other": predict("other"),
    "classify other": field(2, field(1, spec("other"))),
    "both": field(4, field(1, field(1, spec("")) + field(1, spec("other")))),
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    other = tf.function(lambda x: -x, input_signature=[SPEC])
    path = save_v2(tmp_path_factory.mktemp("warmup") / "model", lambda x: x * 2, {"other": other})
    (path / WARMUP_FILE).parent.mkdir()
    with tf.io.TFRecordWriter(str(path / WARMUP_FILE)) as writer:
        for request in REQUESTS.values():
            writer.write(request)
    return path


@pytest.mark.parametrize(
    ("signature", "shapes", "kept"),
    [
        (None, {}, [*REQUESTS]),
        ("serving_default", {}, ["default", "one row"]),
        ("other", {}, ["other", "classify other"]),
        ("serving_default", {"x": [1, None]}, ["one row"]),
        ("serving_default", {"x": [5, None]}, []),
    ],
)
def test_only_requests_that_can_be_served_stay(source, tmp_path, signature, shapes, kept):
    model = passes.load(source, signature=signature)
    fix_input_shapes(model, shapes)
    model.save(tmp_path / "out")
    file = tmp_path / "out" / WARMUP_FILE
    assert file.exists() == bool(kept)
    if kept:
        assert list(tf.compat.v1.io.tf_record_iterator(str(file))) == [REQUESTS[name] for name in kept]


def test_nothing_is_written_through_a_linked_folder(source, tmp_path):
    linked = shutil.copytree(source, tmp_path / "model")
    outside = (linked / "assets.extra").rename(tmp_path / "outside")
    (outside / "notes").touch()
    (linked / "assets.extra").symlink_to(outside)
    passes.load(linked, signature="other").save(tmp_path / "out")
    assert (outside / WARMUP_FILE.name).read_bytes() == (source / WARMUP_FILE).read_bytes()
    assert os.listdir(extra := tmp_path / "out/assets.extra") == ["notes"]
    assert (extra / "notes").is_symlink() and not extra.is_symlink()
