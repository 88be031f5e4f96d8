"""Each family of ops against JAX. A program returns many results, since each export costs time."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn

from tests.stablehlo.exporting import check

BATCHES = pytest.mark.parametrize("n", ["b", "3"])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_functions_of_floats(dtype):
    unary = """abs ceil cos exp expm1 floor is_finite logistic neg round sign sin tan tanh cbrt erf erfc sinh
        cosh asinh atan"""

    def program(x, y):
        positive, unit = abs(x) + 1, jnp.tanh(x) * 0.9
        return (
            [getattr(lax, name)(x) for name in unary.split()],
            [f(positive) for f in (lax.log, lax.log1p, lax.sqrt, lax.rsqrt, lax.acosh)],
            [f(unit) for f in (lax.asin, lax.acos, lax.atanh)],
            [f(x, y) for f in (lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, lax.atan2)],
            (positive**y, jnp.round(x * 4), jnp.clip(x, -0.5, y), x < y, lax.reduce_precision(x, 8, 7)),
            (x.astype(jnp.int32), x.astype(bool), lax.bitcast_convert_type(x, jnp.uint8)),
            (x.sum(1), x.max(0), x.prod(1), jnp.argmin(x, 1), jnp.cumsum(x, 1), jnp.sort(x), x @ y.T),
        )

    check(program, f"{dtype}:b,5", f"{dtype}:b,5")


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int8"])
def test_functions_of_integers(dtype):
    binary = """add sub mul div rem max min bitwise_and bitwise_or bitwise_xor shift_left shift_right_logical
        shift_right_arithmetic eq ne lt ge"""

    def program(x, y):
        reduced = x.sum(1), x.max(1), jnp.argmax(x, 1), jnp.argsort(x), x @ y.T
        return [getattr(lax, name)(x, y) for name in binary.split()], -x, ~x, x // 3, x % 3, x >> 2, reduced

    check(program, f"{dtype}:6,8", f"{dtype}:6,8")


def test_booleans_and_complex_numbers():
    def program(p, q, x):
        spectrum = jnp.fft.rfft(x)
        logic = (
            p & q,
            p | q,
            p ^ q,
            ~p,
            p < q,
            p + q,
            p.any(1),
            p.all(0),
            jnp.argmax(p, 1),
            jnp.where(p, q, ~q),
        )
        waves = (
            abs(spectrum),
            spectrum.real,
            spectrum.imag,
            jnp.fft.irfft(spectrum),
            jnp.fft.fft2(lax.complex(x, x)),
        )
        return logic, waves

    check(program, "bool:b,4", "bool:b,4", "3,8")


@pytest.mark.parametrize("shape", ["b,t,6", "1,4,6"])
def test_rearranging(shape):
    def program(x):
        n, t, _ = x.shape
        return (
            (
                x.reshape(n, -1),
                x.reshape(t, n, 6),
                x.reshape(n, 1, t, 2, 3),
                x.T,
                x.T.reshape(-1),
                x[:, None] + x,
            ),
            (
                x[..., 1:5:2],
                x[:, -1],
                x[:, ::-1],
                x[:, 1:],
                x[:, ::2],
                x[0],
                jnp.split(x, 3, -1),
                jnp.roll(x, 1, 2),
            ),
            (
                jnp.concatenate([x, x * 2], 1),
                jnp.stack([x, x], 2),
                jnp.tile(x, (2, 1, 2)),
                jnp.repeat(x, 2, 1),
            ),
            (jnp.arange(t), jnp.zeros((n, 2)), jnp.tril(jnp.ones((t, t))), jnp.array([n, t * 2]), x / t),
            jnp.broadcast_to(x[:, None, :, None, :, None], (n, 2, t, 2, 6, 2)) * x[:, None, :, None, :, None],
            (jnp.pad(x, [(0, 0), (1, 2), (0, 1)]), lax.pad(x, 2.0, [(0, 0, 0), (1, 0, 1), (-1, 2, 2)])),
            (jnp.pad(x, [(0, 0), (0, t), (0, 0)]), jnp.pad(x, [(0, 0), (0, 0), (2, 2)], "reflect")),
            (x.mean(1), x.var((0, 2)), x.sum(), x.T.max(0, keepdims=True), lax.reduce(x, 1.0, lax.add, [2])),
        )

    check(program, shape)


@BATCHES
def test_products(n):
    def program(x, y, w):
        equations = "bij,bkj->bik bij,bik->bkj bij,bij->b bij,bkl->bijkl bij,ckj->cbik bij,bij->"
        return (
            [jnp.einsum(equation, x, y) for equation in equations.split()],
            (x @ w, w.T @ x[0].T, x @ w[:, 0], jnp.einsum("bij,jk->kbi", x, w), w[0] @ w[1]),
            jnp.matmul(x.astype(jnp.bfloat16), w.astype(jnp.bfloat16), preferred_element_type=jnp.float32),
            jnp.ones((2, 4, 5)) @ w,
        )

    check(program, f"{n},4,5", f"{n},4,5", "5,2")


def _convolve(x, w, strides=None, padding="SAME", **options):
    spatial = "DHW"[5 - x.ndim :]
    numbers = f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"
    strides = strides or [1] * len(spatial)
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=numbers, **options)


@pytest.mark.parametrize(
    ("image", "dtype"),
    [
        ("b,7", "bfloat16"),
        ("2,7,6", "float32"),
        ("b,2*t,6", "float32"),
        ("b,7,6", "float16"),
        ("b,5,6,5", "float32"),
    ],
)
def test_convolutions(image, dtype):
    rank = image.count(",")
    twos, uneven = [2] * rank, [2, 1, 1][:rank]

    def program(x, w):
        first = jnp.moveaxis(x, -1, 1), jnp.moveaxis(w, (-1, -2), (0, 1))
        return (
            [_convolve(x, w, twos, padding) for padding in ("SAME", [(2, 0)] * rank, [(2, -1)] * rank)],
            (_convolve(x, w, rhs_dilation=twos), _convolve(x, w, twos, rhs_dilation=uneven)),
            _convolve(x, w[..., :2, :], feature_group_count=2),
            [_convolve(x, w[..., :1, :], each, feature_group_count=4) for each in (twos, uneven)],
            _convolve(x, w[..., :1, :], feature_group_count=4, rhs_dilation=twos),
            [lax.conv_transpose(x, w, [s] * rank, padding) for s in (2, 4) for padding in ("SAME", "VALID")],
            _convolve(x, w, padding=[(0, 3)] * rank, lhs_dilation=uneven),
            _convolve(x, w[..., :2, :], twos, [(1, 1)] * rank, lhs_dilation=twos, feature_group_count=2),
            lax.conv(*first, [1] * rank, "SAME"),
        )

    check(program, f"{dtype}:{image},4", f"{dtype}:{'3,' * rank}4,8")


def test_a_strided_window_over_any_size_pads_at_run_time():
    def program(x, w):
        return _convolve(x, w, [2, 2]), lax.reduce_window(
            x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"
        )

    check(program, "b,h,6,2", "3,3,2,2")


@pytest.mark.parametrize("shape", ["b,7,6,2", "1,7,6,1", "float16:2,7,6,2"])
def test_windows(shape):
    def program(x):
        def pools(x, sizes, strides, padding="SAME", **options):
            pairs = (0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)
            return [
                lax.reduce_window(x, np.array(a, x.dtype), f, sizes, strides, padding, **options)
                for a, f in pairs
            ]

        whole = (x * 9).astype(jnp.int32)
        return (
            [
                pools(x, (1, 3, 2, 1), (1, 2, 2, 1), each)
                for each in ("SAME", "VALID", [(0, 0), (1, 1), (2, 0), (0, 0)])
            ],
            pools(x, (1, 1, 2, 2), (1, 1, 2, 1)),
            pools(x[..., 0], (1, 2, 1), (1, 2, 1)),
            pools(x[..., None], (1, 2, 2, 2, 1), (1, 1, 2, 1, 1)),
            pools(
                x,
                (1, 2, 2, 1),
                (1, 1, 1, 1),
                "VALID",
                window_dilation=(1, 2, 1, 1),
                base_dilation=(1, 1, 2, 1),
            ),
            pools(jnp.ones_like(x), (1, 3, 3, 1), (1, 2, 1, 1)),
            lax.reduce_window(whole, 0, lax.add, (1, 2, 2, 1), (1, 2, 2, 1), "SAME"),
            (lax.cumsum(x, 1, reverse=True), lax.cumprod(x, 2), lax.cummax(x, 1), jnp.cumsum(whole, 0)),
        )

    check(program, shape)


@BATCHES
def test_gathers(n):
    def program(x, i):
        rows = jnp.arange(x.shape[0])[:, None]
        windows = jax.vmap(lambda row, at: lax.dynamic_slice(row, (at[0], at[1]), (2, 3)))(x, i)
        return (
            (
                jnp.take(x, i, axis=1),
                jnp.take(x[0], i, axis=0, mode="clip"),
                x[:, i[0], i[0]],
                x[rows, i],
                x[i, :, i],
            ),
            (
                jnp.take_along_axis(x, i[:, None], 2),
                x[:, i[0, 0]],
                x[:, 1:3, i[0]],
                x[:, np.array([3, 0])],
                windows,
            ),
            (lax.dynamic_slice(x, (0, i[0, 0], i[0, 1]), (x.shape[0], 2, 3)), nn.one_hot(i, 5)),
            (
                lax.top_k(x, 2),
                lax.approx_min_k(x, 2, 1),
                jnp.argsort(x, 1, descending=True),
                jnp.sort(x, 0),
                jnp.argmax(x, 1),
            ),
            [jax.image.resize(x, (x.shape[0], 8, 9), method) for method in ("nearest", "bilinear")],
        )

    check(program, f"{n},5,6", f"int32:{n},4")


@BATCHES
def test_scatters(n):
    def program(x, i):
        rows, at = jnp.arange(x.shape[0]), i[0]
        written = jax.vmap(lambda row, at: lax.dynamic_update_slice(row, row[:2, :3] * 2, (at[0], at[1])))(
            x, i
        )
        return (
            (
                x.at[:, at].add(x[:, :4]),
                x.at[:, :, at].max(0.5),
                x.at[:, at, at].min(0.0),
                x.at[rows, i[:, 0]].set(7.0),
            ),
            (
                x.at[:, 1].set(1.0),
                x.at[:, 1:3, ::2].add(2.0),
                x.at[:, 1:3, at].add(1.0, mode="clip"),
                written,
            ),
            (
                lax.dynamic_update_slice(x, x[:, :2, :3] + 1, (0, at[0], at[1])),
                jax.ops.segment_sum(x[0, :4], at, 3),
            ),
        )

    check(program, f"{n},5,6", f"int32:{n},4")


@pytest.mark.parametrize(
    ("shape", "pipeline"), [("b,t,3", "lower-stablehlo,default"), ("2,4,3", "lower-stablehlo")]
)
def test_control_flow(shape, pipeline):
    def program(x, w, k):
        def step(state, row):
            state = lax.cond(row.sum() > 0, lambda: jnp.tanh(state @ w + row), lambda: state * x[:, 0])
            return state, state * 2

        def inner(_, total):
            return lax.fori_loop(0, k, lambda i, value: value + w[i % 3], total)

        steps, zeros = x.swapaxes(0, 1), jnp.zeros_like(x[:, 0])
        return (
            [lax.scan(step, zeros, steps, reverse=reverse) for reverse in (False, True)],
            [lax.switch(k + d, [jnp.sin, lambda v: v @ w, jnp.zeros_like], x) for d in (-5, -4, 0)],
            lax.while_loop(lambda v: abs(v).sum() < 100 * abs(w).sum(), lambda v: v * 2, x),
            lax.fori_loop(0, 2, inner, zeros),
        )

    check(program, shape, "3,3", "int32:", pipeline=pipeline, seed=3)


def test_random_numbers_are_the_same():
    check(lambda seed: jax.random.uniform(jax.random.key(seed), (2, 3)), "uint32:")


@pytest.mark.parametrize("count", [3, 200])
def test_bfloat16_constants(count):
    weights = np.linspace(-3, 3, count).astype(jnp.bfloat16)
    check(lambda x: x * weights, f"bfloat16:b,{count}")


def test_a_repeated_maximum_survives_grappler():
    check(lambda x: jnp.broadcast_to(nn.relu(x).max(1, keepdims=True), x.shape).sum(1), "1,3,2")
