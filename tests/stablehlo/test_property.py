"""Generated JAX programs against their lowered graphs.

A program is a chain of steps on a tensor of four axes. Each step reads what the earlier ones left, so ops
meet operands that are transposed, repeated or reduced only in the view.
"""

import pytest

pytest.importorskip("jax")

import jax.numpy as jnp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from jax import lax, nn

from tests.stablehlo.exporting import check


def weights(*shape):
    return np.cos(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape) / 2


def convolve(x, k, transposed):
    layout = ("NHWC", "NCHW")[k % 2]
    kernel, numbers = weights(2, 3, x.shape[layout.index("C")], 2), (layout, "HWIO", layout)
    if transposed:
        return lax.conv_transpose(x, kernel, (2, 1), "SAME", dimension_numbers=numbers)
    return lax.conv_general_dilated(x, kernel, (1 + k // 2, 1), "SAME", dimension_numbers=numbers)


def along(axis, size):
    return tuple(size if each == axis else 1 for each in range(4))


def indices(x, axis):
    return np.array([x.shape[axis] - 1, 0, -1])


def scanned(x, axis):
    steps = jnp.moveaxis(x, axis, 0)
    return jnp.moveaxis(lax.scan(lambda s, row: (s / 2 + row, s - row), steps[0], steps)[1], 0, axis)


# Each takes the tensor, an axis other than the batch, and a number from 0 to 3.
STEPS = {
    "activate": lambda x, a, k: (nn.relu, nn.silu, nn.gelu, nn.elu)[k](x),
    "swap": lambda x, a, k: x.swapaxes(a, 1 + k % 3),
    "reduce": lambda x, a, k: (jnp.sum, jnp.mean, jnp.max, jnp.min)[k](x, a, keepdims=True),
    "repeat": lambda x, a, k: jnp.broadcast_to(x.max(a, keepdims=True), x.shape),
    "center": lambda x, a, k: x - x.mean((a, 1 + k % 3) if a != 1 + k % 3 else 0, keepdims=True),
    "scale": lambda x, a, k: x * weights(*along(a, x.shape[a])) + k,
    "outer": lambda x, a, k: x.sum(a, keepdims=True) * x.mean(k, keepdims=True),
    "merge": lambda x, a, k: jnp.expand_dims(x.reshape(x.shape[0], -1, x.shape[a]), 1 + k % 3),
    "softmax": lambda x, a, k: (nn.softmax, nn.log_softmax)[k % 2](x, a),
    "dense": lambda x, a, k: jnp.moveaxis(jnp.tensordot(x, weights(x.shape[a], k + 1), (a, 0)), -1, a),
    "attend": lambda x, a, k: jnp.einsum(("bqhd,bkhd->bhqk", "bhdq,bhdk->bkqh")[k % 2], x, jnp.cos(x)),
    "convolve": lambda x, a, k: convolve(x, k, a == 1),
    "pool": lambda x, a, k: lax.reduce_window(
        x, *((0.0, lax.add), (-np.inf, lax.max))[k % 2], along(a, 2), along(a, 1 + k // 2), "SAME"
    ),
    "pad": lambda x, a, k: lax.pad(x, 0.5 * k, [(k, 1, k % 2) if i == a else (0, 0, 0) for i in range(4)]),
    "slice": lambda x, a, k: lax.slice_in_dim(x, min(k, x.shape[a] - 1), None, 1 + k % 2, a),
    "join": lambda x, a, k: jnp.concatenate([jnp.flip(x, k), jnp.ones_like(x)], a),
    "take": lambda x, a, k: jnp.take(x, indices(x, a), a),
    "scatter": lambda x, a, k: x.at[(slice(None),) * a + (indices(x, a),)].add(k),
    "mask": lambda x, a, k: jnp.where(lax.broadcasted_iota(int, x.shape, k) % 2 == 0, x, -1),
    "accumulate": lambda x, a, k: lax.cumsum(x, a, reverse=k > 1),
    "sort": lambda x, a, k: jnp.sort(x, a),
    "scan": lambda x, a, k: scanned(x, a),
    "branch": lambda x, a, k: lax.cond(jnp.asarray(x.shape[0]) > k, jnp.sin, lambda v: jnp.flip(v, a), x),
}


@given(
    steps=st.lists(
        st.tuples(st.sampled_from(list(STEPS)), st.integers(1, 3), st.integers(0, 3)), min_size=3, max_size=7
    ),
    batch=st.sampled_from(["b", "b", "1", "2"]),
    size=st.integers(1, 3),
    shape=st.tuples(*[st.integers(1, 4)] * 3),
    pipeline=st.sampled_from(["lower-stablehlo", "lower-stablehlo,default"]),
)
def test_a_generated_program_keeps_its_results(steps, batch, size, shape, pipeline):
    def program(x):
        for name, axis, number in steps:
            x = STEPS[name](x, axis, number)
        return x

    check(program, ",".join([batch, *map(str, shape)]), pipeline=pipeline, sizes={"b": size})
