"""Replace a subgraph by a tf.function: a softmax that was written out by hand, and overflows.

graphpass optimize MODEL -o OUT --plugin examples/replace_with_function.py --pipeline default,stable-softmax
"""

import tensorflow as tf

from passes import Const, Declined, Op, register_pass, rule

EXP = Op("Exp", "x", name="exp")


@tf.function
def softmax(x):
    shifted = tf.exp(x - tf.reduce_max(x, -1, keepdims=True))
    return shifted / tf.reduce_sum(shifted, -1, keepdims=True)


@register_pass("stable-softmax")
@rule(Op("RealDiv", EXP, Op("Sum", EXP, Const(equal_to=-1), keep_dims=True)))
def stable_softmax(build, x, exp):
    """Subtract the maximum before exp(x) / sum(exp(x))."""
    if not x.dtype.is_floating:
        return Declined("complex numbers have no maximum")
    if x.node.op == "Sub" and x.node.inputs[1].node.op == "Max":
        return Declined("the maximum is subtracted already")
    return build.splice(softmax, x)
