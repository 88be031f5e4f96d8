"""What JAX spells out comes back as single ops, in the forms that the fusions know."""

import pytest

pytest.importorskip("jax")

import jax.numpy as jnp
import numpy as np
from jax import lax, nn

import passes
import passes.trt.fusions
from passes.ops import infer_shapes
from tests.stablehlo.exporting import check, op_counts

W = np.linspace(-1, 1, 16, dtype=np.float32).reshape(4, 4)
_SCAFFOLDING = {"Placeholder", "Const", "Identity", "NoOp", "Assert"}


def ops_of(program, shape="b,5,5,4"):
    model = check(program, shape, disabled_checks=["shape_assertions"])
    return " ".join(sorted(op for op in op_counts(model).elements() if op not in _SCAFFOLDING))


def pooled(x, padding, initial=0.0, reducer=lax.add):
    return lax.reduce_window(x, initial, reducer, (1, 3, 3, 1), (1, 2, 2, 1), padding)


FIRES = {
    "Relu": nn.relu,
    "Relu6": nn.relu6,
    "LeakyRelu": nn.leaky_relu,
    "Elu": nn.elu,
    "Sigmoid": nn.sigmoid,
    "Softplus": nn.softplus,
    "Erfc": lambda x: lax.erfc(x),
    "Mean": lambda x: x.mean((1, 2)),
    "Softmax": nn.softmax,
    "Softmax Transpose Transpose": lambda x: nn.softmax(x, 1),
    "LogSoftmax": nn.log_softmax,
    "MaxPool": lambda x: pooled(x, "SAME", -np.inf, lax.max),
    "AvgPool": lambda x: pooled(x, "SAME") / pooled(jnp.ones_like(x), "SAME"),
    "AvgPool Pad": lambda x: pooled(x, "SAME") / 9,
    "BatchMatMulV2 BiasAdd": lambda x: x @ W + W[0],
}
DECLINES = {
    "Relu": lambda x: jnp.maximum(x, 0.5),
    "Relu6": lambda x: jnp.minimum(nn.relu(x), 5),
    "LeakyRelu": lambda x: nn.leaky_relu(x, 2.0),
    "Elu": lambda x: nn.elu(x, 0.5),
    "Sigmoid": lambda x: 1 / (2 + jnp.exp(-x)),
    "Softplus": lambda x: jnp.logaddexp(x, 1),
    "Mean": lambda x: x.sum(1) / 4,
    "Softmax": lambda x: (e := jnp.exp(x - x.max(1, keepdims=True))) / e.sum(2, keepdims=True),
    "BiasAdd": lambda x: x @ W + np.arange(5.0)[:, None],
}


@pytest.mark.parametrize("ops", FIRES)
def test_it_fires(ops):
    assert ops_of(FIRES[ops]) == ops


@pytest.mark.parametrize("op", DECLINES)
def test_it_declines(op):
    assert op not in ops_of(DECLINES[op], "2,5,5,4").split()


def test_a_pool_with_other_divisors_stays_a_division():
    assert "RealDiv" in ops_of(lambda x: pooled(x, "SAME") / np.arange(1.0, 4)[:, None])


def test_the_fusions_find_layer_norm_and_gelu():
    def program(x):
        mean = x.mean(-1, keepdims=True)
        fast = jnp.maximum(0, jnp.square(x).mean(-1, keepdims=True) - jnp.square(mean))
        x = nn.gelu((x - mean) * (lax.rsqrt(fast + 1e-6) * W[0]) + W[1])
        x = (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return nn.gelu(x, approximate=False)

    model = check(program, "b,t,4", pipeline="lower-stablehlo,default")
    model.is_private = True
    passes.Pipeline.parse("engine-layer-norm,engine-gelu").run(model)
    counts = op_counts(model)
    assert (counts["_EngineNormalize"], counts["_EngineGelu"], counts["Mean"]) == (2, 2, 0)


def test_attention_has_four_axes_and_the_probabilities_first():
    model = check(lambda x: nn.dot_product_attention(x, x * 2, x * 3), "b,5,2,4")
    infer_shapes(model.graph)
    (softmax,) = model.graph.find("Softmax")
    assert softmax.output.rank == 4
    assert [(user.op, position) for user, position in softmax.output.uses] == [("BatchMatMulV2", 0)]


@pytest.mark.parametrize("shape", ["5,b,4", "t,b,4"])
def test_the_outputs_of_a_scan_are_a_list(shape):
    def program(x):
        return lax.scan(lambda state, row: (state @ W + row, state), x[0], x)

    counts = op_counts(check(program, shape))
    assert (counts["TensorListSetItem"], counts["TensorScatterUpdate"]) == (1, 0)


@pytest.mark.parametrize(
    ("trips", "row"),
    [(4, lambda x, i, rows: x[0]), (5, lambda x, i, rows: rows[i - 1] + 1)],
    ids=["some", "read"],
)
def test_a_tensor_that_is_partly_written_or_read_is_no_list(trips, row):
    def program(x):
        def step(i, rows):
            return lax.dynamic_update_index_in_dim(rows, row(x, i, rows), i, 0, allow_negative_indices=False)

        return lax.fori_loop(0, trips, step, x)

    assert "TensorListSetItem" not in op_counts(check(program, "5,4"))
