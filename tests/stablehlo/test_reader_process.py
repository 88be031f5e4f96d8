import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

jax = pytest.importorskip("jax")


def test_an_unbuffered_reader_that_is_suspended_loses_no_weights():
    weights = np.arange(2**20, dtype=np.float32)
    artifact = jax.export.export(jax.jit(lambda x: x + weights))(weights).mlir_module_serialized
    command = [sys.executable, "-u", "-c", "from bindings import stablehlo; stablehlo._read_standard_input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(artifact)
        child.stdin.close()
        # A pipe holds far less than the weights, so the child is now in the middle of writing them.
        start = child.stdout.read(weights.nbytes // 2)
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        child.send_signal(signal.SIGCONT)
        functions = pickle.loads(start + child.stdout.read())
    (constant,) = [each for each in functions["main"].operations if each.name.endswith("constant")]
    np.testing.assert_array_equal(constant.attrs["value"], weights)
