"""TensorFlow, imported on first use."""

import functools
import importlib.util
import os
from typing import Any

from bindings import require


def is_installed() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


@functools.cache
def library() -> Any:
    """The `tensorflow` module."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return require("tensorflow", "Running a model natively", "tf")


def plain_session() -> Any:
    """A Session on a new graph that runs it as written: no Grappler, no folding."""
    tf = library().compat.v1
    config = tf.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    return tf.Session(graph=tf.Graph(), config=config)
