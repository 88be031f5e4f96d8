import hashlib
import json
import math
import tarfile

import numpy as np
import pytest

from benchmarks.gpu_check import shape_flags
from benchmarks.zoo.catalog import SPECS
from benchmarks.zoo.exported import TOLERANCES, Exported
from benchmarks.zoo.pack import pack, unpack
from benchmarks.zoo.recipes import Recipe

NAME = "unet"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    pytest.importorskip("keras")
    from benchmarks.zoo.export import export

    model = Exported(tmp_path_factory.mktemp("zoo"), NAME)
    export(model)
    return model


@pytest.fixture(scope="module")
def packed(exported):
    pack(exported.root, exported.root / "zoo.pack", [NAME])
    return exported.root / "zoo.pack"


def test_seeds_give_the_same_bits_under_every_numpy():
    arrays = [Recipe(7, (3, 5), 0.25, 1.0).make(), *(spec.sample_input(0) for spec in SPECS.values())]
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    assert digest[:16] == "7f6a34701fcfc0e3"


def test_outputs_depend_on_the_input_and_survive_rounding(exported):
    assert exported.info["sensitivity"] > 10 * TOLERANCES["fp16"]
    assert 0 < exported.info["rounding_error"] < TOLERANCES["fp32"] / 2


def test_unpack_remakes_the_very_files(exported, packed, tmp_path):
    unpack(packed, tmp_path, [])
    files = [path for path in exported.saved_model.rglob("*") if path.is_file()]
    assert packed.stat().st_size < sum(path.stat().st_size for path in files) / 10
    for path in (*files, exported.input_file(0), exported.input_file(1)):
        assert (tmp_path / path.relative_to(exported.root)).read_bytes() == path.read_bytes()

    output = np.load(exported.expected_file(1))
    for model in (exported, Exported(tmp_path, NAME)):
        assert model.error(1, output) == 0
        assert model.error(1, np.concatenate([output, output[:2]]), batch=6) == 0
        assert model.error(1, output * 1.01) == pytest.approx(0.01, rel=1e-3)
        assert model.error(1, output[::-1]) > 0.2
        assert model.error(1, output.transpose(0, 2, 1, 3)) == math.inf
        assert model.error(1, np.where(output == output.max(), np.nan, output)) == math.inf


def test_unknown_pack_version_is_refused(tmp_path):
    (tmp_path / "pack.json").write_text(json.dumps({"version": 99}))
    with tarfile.open(tmp_path / "zoo.pack", "w:xz") as archive:
        archive.add(tmp_path / "pack.json", "pack.json")
    with pytest.raises(SystemExit, match="unknown pack version 99"):
        unpack(tmp_path / "zoo.pack", tmp_path, [])


def test_only_dimensions_beyond_the_batch_get_a_shape_flag(exported):
    assert shape_flags(exported) == ["--shape", "image=1x64x96x3:4x128x112x3:4x128x112x3"]
    assert shape_flags(Exported(exported.root, "resnet50")) == []
