"""Grappler's fused ops, against the ops that they stand for."""

import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

from tests.trt.converters.draw import cases

_ACTIVATIONS = {
    "Relu": tf.nn.relu,
    "Relu6": tf.nn.relu6,
    "Elu": tf.nn.elu,
    "LeakyRelu": lambda x: tf.nn.leaky_relu(x, 0.3),
    "Tanh": tf.tanh,
    "Sigmoid": tf.sigmoid,
    "GeluExact": tf.nn.gelu,
    "GeluApproximate": lambda x: tf.nn.gelu(x, approximate=True),
}


def _internal_op(op, **given):
    """Python has no function for it. None stands for an attribute's default."""
    optional = [attr.name for attr in op_def_registry.get(op).attr if attr.HasField("default_value")]
    defaults = {name: None for name in optional if not name.startswith("num_")}
    return op_def_library.apply_op(op, "fused", **(defaults | given))


def _statistics(d):
    return [tf.constant(d.array([4], low=low)) for low in (-4, -4, -4, 1)]


def _normalized(x, scale, offset, mean, variance):
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 0.25)


@cases("_FusedConv2D", "_FusedMatMul", count=8)
@cases("_FusedDepthwiseConv2dNative", count=4)
def product(d, op):
    window = {"strides": [1, 2, 2, 1], "padding": "SAME"}
    if op == "_FusedMatMul":
        x, weights = d.tensor([d.size(), 3]), d.tensor([4, 3], low=-1, high=1)
        y, attrs = tf.matmul(x, weights, transpose_b=True), {"a": x, "b": weights, "transpose_b": True}
    else:
        x = d.tensor([d.size(), 5, 4, 2])
        weights = d.tensor([3, 2, 2, 4 if op == "_FusedConv2D" else 2], constant=True, low=-1, high=1)
        y = (tf.nn.conv2d if op == "_FusedConv2D" else tf.nn.depthwise_conv2d)(x, weights, **window)
        attrs = {"input": x, "filter": weights, **window}
    if d.number % 4 == 2:
        steps, args = ["FusedBatchNorm"], _statistics(d)
        y = _normalized(y, *args)
    else:
        steps, args = ["BiasAdd"], [d.tensor([4])]
        y += args[0]
    if d.number == 3:
        steps, args, y = [*steps, "Add"], [*args, y], y * 2
    activation = d.cycle(*_ACTIVATIONS)
    d.oracle = lambda: _ACTIVATIONS[activation](y)
    if op == "_FusedConv2D":
        attrs |= {"host_args": [], "num_args": len(args)}
    return _internal_op(
        op, args=args, fused_ops=[*steps, activation], epsilon=0.25, leakyrelu_alpha=0.3, **attrs
    )


@cases("_FusedBatchNormEx")
def batch_norm(d, op):
    shape = [d.size(), 2, 3, 4]
    x, statistics, sides = d.tensor(shape), _statistics(d), [d.tensor(shape) for _ in range(d.number // 2)]
    d.oracle = lambda: tf.nn.relu(sum(sides, _normalized(x, *statistics)))
    named = dict(zip(["scale", "offset", "mean", "variance"], statistics))
    attrs = {"epsilon": 0.25, "activation_mode": "Relu", "is_training": False}
    return _internal_op(op, x=x, side_input=sides, **named, **attrs)[0]
