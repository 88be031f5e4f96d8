import subprocess
import sys

import numpy as np
import pytest

from bindings import numpy_types
from passes.ir import DType


@pytest.mark.parametrize(("name", "largest"), [("float16", 65504), ("float8_e4m3fn", 448)])
def test_limits_of_floats(name, largest):
    assert numpy_types.float_limits(numpy_types.named(name)).max == largest


def test_bfloat16_is_told_from_other_types_of_its_size():
    assert DType.of(DType.BFLOAT16.numpy) is DType.BFLOAT16
    assert not any(numpy_types.is_bfloat16(np.dtype(each)) for each in ("V2", "f2", "u2"))


def test_converting_starts_without_the_slow_imports():
    script = (
        "import sys, passes.cli.rewriting, passes.trt.conversion.convert; passes.Pipeline.parse('default');"
        "print(sys.modules.keys() & {'ml_dtypes', 'networkx', 'tensorflow'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
