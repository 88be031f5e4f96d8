import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.graphs import Traced
from tests.trt.engines import WholeEngine, normal


def recurrent(steps=3, backwards=False, reads_input_again=False, declared=(None, None)):
    """The number of products left in the loop."""

    def layer(x):
        count, kernel = tf.shape(x)[0], tf.constant(normal(4, 4))
        inputs = tf.TensorArray(tf.float32, count).unstack(x)

        def step(time, state):
            row = inputs.read(count - 1 - time if backwards else time)
            state = tf.tanh(tf.matmul(row, kernel) + tf.matmul(state, normal(4, 4, seed=1)))
            return time + 1, state + row if reads_input_again else state

        return tf.while_loop(lambda time, state: time < count, step, (0, tf.zeros_like(x[0])))[1]

    graph = Traced(layer, {"x": [*declared, 4]}, x=normal(steps, 2, 4))
    engine = WholeEngine(graph, fusions="engine-hoist-projection").check()
    (loop,) = engine.function.find("While", "StatelessWhile")
    return len(engine.function.model.functions[loop.attr("body").name].find("MatMul"))


def test_the_input_product_leaves_the_loop():
    assert recurrent() == 1


def test_an_input_that_is_also_read_as_it_is_keeps_its_product():
    assert recurrent(reads_input_again=True) == 2


@given(st.integers(1, 4), st.booleans(), st.booleans(), st.sampled_from([None, 2]))
def test_recurrent_layers_match_tensorflow(steps, backwards, is_static, batch):
    recurrent(steps, backwards, declared=(steps if is_static else None, batch))
