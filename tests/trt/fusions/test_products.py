import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, normal

X = normal(2, 3, 4)


def projections(heads, shares_input=True):
    def project(x):
        inputs = [x if shares_input else tf.tanh(x + index) for index in range(len(heads))]
        flat = [tf.matmul(each, normal(4, 2 * n, seed=i)) for i, (each, n) in enumerate(zip(inputs, heads))]
        return [
            tf.reshape(y, [-1, 3, n, 2]) + normal(n, 2, seed=i) for i, (y, n) in enumerate(zip(flat, heads))
        ]

    return WholeEngine(Traced(project, {"x": [None, 3, 4]}, x=X)).check()


def test_sibling_projections_become_one_product():
    assert projections([2, 2, 2]).ops["BatchMatMulV2"] == 1


def test_projections_of_different_inputs_stay_apart():
    assert projections([2, 2], shares_input=False).ops["BatchMatMulV2"] == 2


@given(st.lists(st.integers(1, 3), min_size=1, max_size=4))
def test_projections_match_tensorflow(heads):
    projections(heads)


def dense(restored):
    def flattened(x):
        return tf.tanh(tf.reshape(tf.matmul(tf.reshape(x, [-1, 4]), normal(4, 6)), restored))

    return WholeEngine(Traced(flattened, x=X)).check()


def test_a_dense_layer_needs_no_reshapes():
    assert dense([2, 3, 6]).ops["Reshape"] == 0


def test_another_shape_afterwards_keeps_the_reshapes():
    assert dense([3, 2, 6]).ops["Reshape"] == 2


@given(st.permutations([2, 3, 6]))
def test_dense_layers_match_tensorflow(restored):
    dense(restored)


def residual(restored, batch=2, combine=tf.add):
    def block(x, y):
        flat = tf.nn.bias_add(tf.matmul(x, normal(4, 6)), normal(6))
        return combine(tf.reshape(flat, [-1, *restored]), y)

    shapes = {"x": [batch and 3 * batch, 4]}
    return WholeEngine(
        Traced(block, shapes, x=normal(6, 4), y=normal(*restored)), fusions="engine-late-bias"
    ).check()


def is_bias_late(engine):
    (bias,) = engine.function.find("BiasAdd")
    return bias.inputs[0].node.op == "Reshape"


def test_a_bias_joins_the_sum_after_its_reshape():
    assert is_bias_late(residual([3, 6]))


def test_a_bias_stays_before_other_rows_other_ops_and_unknown_sizes():
    others = residual([6, 3]), residual([3, 6], combine=tf.multiply), residual([3, 6], batch=None)
    assert not any(map(is_bias_late, others))


@given(st.sampled_from([[3, 6], [6, 3], [6], [1, 3, 6], [18]]), st.sampled_from([2, None]))
def test_residual_products_match_tensorflow(restored, batch):
    residual(restored, batch)


def split_heads(shapes, batch=None, axis=2, fusions="engine-joint-heads"):
    def split(x):
        parts = tf.split(x, [shape[1] * shape[2] for shape in shapes] if axis == 2 else len(shapes), axis)
        return [tf.tanh(tf.reshape(part, [-1, *shape])) for part, shape in zip(parts, shapes)]

    x = normal(2, 4, sum(shape[1] * shape[2] for shape in shapes))
    return WholeEngine(Traced(split, {"x": [batch, *x.shape[1:]]}, x=x), fusions=fusions).check()


def test_heads_are_transposed_before_they_are_split():
    assert split_heads([(4, 2, 3)] * 3).ops["Transpose"] == 4


def test_heads_of_different_depths_or_a_split_of_the_tokens_stay():
    assert split_heads([(4, 2, 3), (4, 3, 2)]).ops["Transpose"] == 0
    assert split_heads([(4, 2, 3)] * 2, axis=1).ops["Transpose"] == 0


@given(
    st.lists(st.tuples(st.sampled_from([4, 4, 2]), st.integers(1, 3), st.just(2)), min_size=2, max_size=3),
    st.sampled_from([None, 2]),
    st.sampled_from(["engine", "engine-joint-heads"]),
)
def test_split_heads_match_tensorflow(shapes, batch, fusions):
    split_heads(shapes, batch, fusions=fusions)


def attention_inputs(heads, biased, flat, declared=(None, None), lengths=None, fusions="engine-slice-heads"):
    """Projections as transformers writes them, reshaped by the input's own sizes."""

    def project(x):
        batch, length = tf.unstack(tf.shape(x))[:2]
        rows, results = tf.reshape(x, [-1, 4]) if flat else x, []
        for index, (count, has_bias) in enumerate(zip(heads, biased)):
            y = tf.matmul(rows, normal(4, 2 * count, seed=index))
            y = tf.nn.bias_add(y, normal(2 * count, seed=index)) if has_bias else y
            leading = [-1, lengths[index]] if lengths else [batch, length if index % 2 else -1]
            results.append(tf.tanh(tf.transpose(tf.reshape(y, [*leading, count, 2]), [0, 2, 1, 3])))
        return results

    return WholeEngine(Traced(project, {"x": [*declared, 4]}, x=X), fusions=fusions).check()


def split_axes(engine):
    return [node.inputs[2].constant.item() for node in engine.function.find("SplitV")]


@pytest.mark.parametrize("declared", [(2, 3), (None, None)])
@pytest.mark.parametrize("flat", [False, True])
def test_query_key_and_value_are_one_product_sliced_by_heads(flat, declared):
    engine = attention_inputs([2, 2, 2], [True, False, True], flat, declared)
    assert engine.ops["MatMul"] + engine.ops["BatchMatMulV2"] == 1
    assert (split_axes(engine), engine.ops["Transpose"]) == ([2], 3)


@pytest.mark.parametrize("length", [3, None])
def test_the_default_fusions_merge_projections_of_any_length(length):
    engine = attention_inputs([2, 2, 2], [True] * 3, False, (None, length), fusions="engine")
    assert engine.ops["BatchMatMulV2"] == 1


def test_parts_of_different_lengths_are_not_sliced_by_heads():
    assert split_axes(attention_inputs([2, 2], [True, True], True, (2, 3), lengths=[3, 2])) == [-1]


def test_a_shape_that_one_part_takes_from_another_is_not_shared():
    def split(x):
        first, second = tf.split(x, 2, -1)
        second = tf.tanh(tf.reshape(second, [tf.shape(x)[0], -1, 1, 2]))
        return tf.tanh(tf.reshape(first, tf.shape(second))), second

    graph = Traced(split, {"x": [None, None, 4]}, x=X)
    assert WholeEngine(graph, fusions="engine-slice-heads").check().ops["SplitV"] == 0


def test_flat_products_that_make_no_heads_stay_apart():
    def gates(x):
        return tf.tanh(tf.matmul(x, normal(4, 6))) * tf.sigmoid(tf.matmul(x, normal(4, 6, seed=1)))

    assert WholeEngine(Traced(gates, x=X[0]), fusions="engine-slice-heads").check().ops["MatMul"] == 2


@given(
    st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=2, max_size=3),
    st.booleans(),
    st.tuples(st.sampled_from([None, 2]), st.sampled_from([None, 3])),
)
def test_sliced_heads_match_tensorflow(projected, flat, declared):
    attention_inputs(*zip(*projected), flat, declared)
