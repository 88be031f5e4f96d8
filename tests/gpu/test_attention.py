"""A layer as wide as BERT-base's, since narrow ones get other kernels for attention."""

import numpy as np
import pytest

import passes
from benchmarks.zoo.exported import TOLERANCES, relative_error

tf = pytest.importorskip("tensorflow")

from tests.graphs import Traced  # noqa: E402
from tests.trt.engines import normal  # noqa: E402

pytestmark = pytest.mark.gpu

HEADS, DEPTH = 12, 64
WIDTH = HEADS * DEPTH
SHAPES = [(2, 128), (1, 128), (8, 512), (3, 37), (5, 300), (2, 1), (1, 7), (32, 64)]


def dense(x, seed):
    y = tf.tensordot(x, normal(WIDTH, WIDTH, seed=seed) / np.float32(WIDTH**0.5), [[2], [0]])
    return tf.nn.bias_add(y, normal(WIDTH, seed=seed) / 8)


def attention(x, mask):
    """As transformers writes it."""
    batch = tf.shape(x)[0]
    q, k, v = (
        tf.transpose(tf.reshape(dense(x, n), [batch, -1, HEADS, DEPTH]), [0, 2, 1, 3]) for n in range(3)
    )
    scores = tf.matmul(q, k, transpose_b=True) / DEPTH**0.5 + (1 - mask[:, None, None]) * -10000
    mixed = tf.transpose(tf.nn.softmax(scores) @ v, [0, 2, 1, 3])
    return dense(tf.reshape(mixed, [batch, -1, WIDTH]), 3)


def inputs(shape):
    mask = np.ones(shape, np.float32)
    mask[0, shape[1] // 2 + 1 :] = 0
    return {"x": normal(*shape, WIDTH), "mask": mask}


@pytest.mark.parametrize("is_static", [True, False], ids=["static", "general"])
def test_masked_attention_matches_tensorflow(is_static):
    graph = Traced(attention, {"x": [None, None, WIDTH], "mask": [None, None]}, **inputs(SHAPES[0]))
    shapes = {name: [array.shape] for name, array in inputs(SHAPES[0]).items()} if is_static else None
    passes.trt.convert(model := graph.load(), precision="fp16", shapes=shapes, require_full=True)
    signature = passes.trt.load(model, strict=True).signatures["serving_default"]
    for shape in SHAPES[:1] if is_static else SHAPES:
        (got,) = signature(**inputs(shape)).values()
        assert relative_error(got, *graph.run(**inputs(shape))) < TOLERANCES["fp16"], shape
