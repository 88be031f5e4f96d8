"""The GPU's chains are judged by the interpreter, so here the interpreter is judged by TensorFlow."""

import pytest

import passes
from passes.formats import graph_def_bytes
from passes.testing.backend import InterpreterBackend
from tests.graphs import run
from tests.trt.converters.chains import FIRST_SEEDS, Chain, error_of


@pytest.mark.parametrize("seed", [family + each for family in FIRST_SEEDS for each in (2, 3)])
def test_a_chain_matches_tensorflow(seed):
    chain = Chain(seed)
    (want,) = run(
        graph_def_bytes(chain.model), ["y:0"], {f"{name}:0": x for name, x in chain.feeds[0].items()}
    )
    served = passes.trt.load(chain.converted("fp32"), strict=True, backend=InterpreterBackend())
    got = served.signatures["serving_default"](**chain.feeds[0])["y"]
    assert served.statistics.engine_calls == 1
    assert error_of(got, want) < 1e-5, str(chain)
