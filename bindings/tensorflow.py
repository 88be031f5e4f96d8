"""TensorFlow, imported on first use."""

import functools
import importlib.util
import inspect
import os
from collections.abc import Iterable
from typing import Any

from bindings import require


def is_installed() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


@functools.cache
def library() -> Any:
    """The `tensorflow` module."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    return require("tensorflow", "Running a model natively", "tf")


def message_lines(error: Exception) -> list[str]:
    """The lines of TensorFlow's message, without its stack traces."""
    message = str(getattr(error, "message", error)).partition("Original stack trace")[0]
    return [line for line in message.splitlines() if line and not line[0].isspace()]


def default_session() -> Any:
    """A Session on a new graph, with Grappler on as users have it."""
    tf = library().compat.v1
    return tf.Session(graph=tf.Graph(), config=tf.ConfigProto(allow_soft_placement=True))


def load_into(session: Any, tags: Iterable[str], folder: str) -> None:
    """Load a SavedModel as TensorFlow 1 does, without the notice that this way is deprecated."""
    inspect.unwrap(library().compat.v1.saved_model.loader.load)(session, list(tags), folder)


def plain_session() -> Any:
    """A Session on a new graph that runs it as written: no Grappler, no folding."""
    tf = library().compat.v1
    return tf.Session(graph=tf.Graph(), config=_plain_config())


def import_graph(content: bytes, with_grappler: bool = False) -> None:
    """Import a GraphDef into the default graph. Whatever the Session says, a call would run Grappler."""
    tf = library().compat.v1
    graph_def, config = tf.GraphDef.FromString(content), _plain_config().SerializeToString()
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in nodes:
            if not with_grappler and node.op in ("PartitionedCall", "StatefulPartitionedCall"):
                node.attr["config"].s, node.attr["config_proto"].s = b"", config
    tf.import_graph_def(graph_def, name="")


def _plain_config() -> Any:
    tf = library().compat.v1
    config = tf.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    return config
