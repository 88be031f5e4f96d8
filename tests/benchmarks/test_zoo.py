import hashlib
import math

import numpy as np
import pytest

from benchmarks.gpu_check import shape_flags
from benchmarks.zoo.catalog import SPECS
from benchmarks.zoo.exported import TOLERANCES, Exported
from benchmarks.zoo.recipes import Recipe

NAME = "unet"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    pytest.importorskip("keras")
    from benchmarks.zoo.export import export

    model = Exported(tmp_path_factory.mktemp("zoo"), NAME)
    export(model)
    return model


def test_seeds_give_the_same_bits_under_every_numpy():
    arrays = [Recipe(7, (3, 5), 0.25, 1.0).make(), *(spec.sample_input(0) for spec in SPECS.values())]
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
    assert digest[:16] == "7f6a34701fcfc0e3"


def test_outputs_depend_on_the_input_and_survive_rounding(exported):
    assert exported.info["sensitivity"] > 10 * TOLERANCES["fp16"]
    assert 0 < exported.info["rounding_error"] < TOLERANCES["fp32"] / 2


def test_the_error_is_the_distance_from_tensorflows_output(exported):
    output = np.load(exported.expected_file(1))
    assert exported.error(1, output) == 0
    assert exported.error(1, np.concatenate([output, output[:2]]), batch=6) == 0
    assert exported.error(1, output * 1.01) == pytest.approx(0.01, rel=1e-3)
    assert exported.error(1, output[::-1]) > 0.2
    assert exported.error(1, output.transpose(0, 2, 1, 3)) == math.inf
    assert exported.error(1, np.where(output == output.max(), np.nan, output)) == math.inf


def test_only_dimensions_beyond_the_batch_get_a_shape_flag(exported):
    assert shape_flags(exported) == ["--shape", "image=1x64x96x3:4x128x112x3:4x128x112x3"]
    assert shape_flags(Exported(exported.root, "resnet50")) == []
