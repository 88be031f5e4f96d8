"""Compose a pipeline, watch it run, and check its result: python examples/pipeline_in_code.py"""

import tensorflow as tf
from custom_pass import fuse_subtraction

import passes
from passes.manager import Hook
from passes.testing import assert_equivalent


class Narrator(Hook):
    def after_pass(self, model, record):
        if record.changed:
            print(f"{record.name}: {record.nodes_before} -> {record.nodes_after} nodes, {dict(record.fired)}")


@tf.function(input_signature=[tf.TensorSpec([None, 4], name="x")])
def difference(x):
    return x + tf.exp(tf.transpose(tf.transpose(x))) * -tf.sqrt(1.0)


pipeline = (
    passes.Pipeline("default")
    .remove("fold-scales")
    .insert_after("fold-constants", passes.Pipeline(fuse_subtraction).only_if(has_op="Mul"))
    .replace("fold-constants", "fold-constants{max-bytes=4096}")
)
print(pipeline)

model = passes.load(difference)
assert_equivalent(model, pipeline)
report = pipeline.run(model, hooks=[Narrator()])
print("left:", ", ".join(sorted(report.ops_after)))
