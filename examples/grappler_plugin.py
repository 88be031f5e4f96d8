"""Run passes inside TensorFlow's own optimizer: python examples/grappler_plugin.py

This pass changes results on purpose, so that you can see it at work.
"""

import tensorflow as tf

import passes


@passes.register_pass("clip-relu")
@passes.rule(passes.Op("Relu", "x"))
def clip_relu(build, x):
    return build.op("Relu6", x)


@tf.function
def activate(x):
    return tf.nn.relu(x * 2)


x = tf.constant([-1.0, 2.0, 5.0])
print("before:", activate(x).numpy())
with passes.grappler.enable(clip_relu):
    print("during:", activate(x).numpy())
print("after: ", activate(x).numpy())
