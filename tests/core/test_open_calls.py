import tensorflow as tf

from tests.core.rule_tables import numbers
from tests.graphs import Traced

OPEN = "open-calls,default"


def compiled(function):
    return tf.function(function, jit_compile=True, autograph=False)


def batched(x, rows):
    body = tf.function(lambda x: tf.abs(x) + 1, autograph=False).get_concrete_function(
        tf.TensorSpec([rows, 3])
    )
    return tf.raw_ops.BatchFunction(
        in_tensors=[x],
        captured_tensors=[],
        f=body,
        num_batch_threads=1,
        max_batch_size=4,
        batch_timeout_micros=1,
        allowed_batch_sizes=[4],
        Tout=[tf.float32],
    )


def test_a_compiled_function_is_inlined():
    graph = Traced(lambda x: compiled(lambda x: compiled(tf.abs)(x) + 1)(x), x=numbers(2, 3))
    assert graph.rewrite("default").model.functions
    assert not graph.rewrite(OPEN).model.functions


def test_a_function_that_only_xla_runs_on_a_cpu_stays_compiled():
    pool = compiled(lambda x: tf.nn.max_pool2d(x, 2, 1, "VALID", "NCHW"))
    result = Traced(lambda x: pool(x), x=numbers(1, 2, 3, 3)).rewrite(OPEN)
    assert result.model.functions and not result.fired["compiled_function"]


def test_a_batch_function_is_inlined():
    result = Traced(lambda x: batched(x, None), x=numbers(2, 3)).rewrite(OPEN)
    assert result.fired["batch_function"] and not result.model.functions


def test_a_function_that_relies_on_padded_batches_stays_batched():
    assert Traced(lambda x: batched(x, 4), x=numbers(2, 3)).rewrite(OPEN).ops["BatchFunction"]
