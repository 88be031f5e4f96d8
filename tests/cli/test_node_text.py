"""Where the commands show a node's attributes."""

from pathlib import Path

import tensorflow as tf


def test_the_dump_and_the_page_show_attributes(graphpass, graph_file):
    path = graph_file(lambda x: tf.nn.leaky_relu(tf.identity(x), 0.375))
    graphpass("optimize", path, "-o", "o.pb", "--dump", "d", "--dump-format", "text", "--report", "r.html")
    assert "alpha=0.375) : float32[" in Path("d/000-input.txt").read_text()
    assert "alpha=0.375" in Path("r.html").read_text()
