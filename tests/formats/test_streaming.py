import numpy as np
import pytest
import tensorflow as tf

import passes
from passes.formats import graph_def_bytes
from passes.formats.files import wire
from passes.formats.graphdef.streaming import read_streamed
from passes.ir import GraphpassError

WEIGHTS = np.random.default_rng(0).random((200, 101), np.float32)


def graph_with(values=WEIGHTS):
    with tf.Graph().as_default() as graph:
        tf.identity(tf.constant(values, name="w"), name="y")
    return graph.as_graph_def()


def tensor_of(graph_def):
    return graph_def.node[0].attr["value"].tensor


def serialized(edit=lambda graph_def: None, values=WEIGHTS):
    edit(graph_def := graph_with(values))
    return graph_def.SerializeToString()


def with_a_later_value():
    """Of two entries with one key, the parser keeps the second."""
    nodes = (graph_with(values).node[0].SerializeToString() for values in (WEIGHTS, np.float32(3)))
    return wire.field(1, b"".join(nodes)) + wire.field(1, graph_with().node[1].SerializeToString())


@pytest.mark.parametrize("dtype", [np.float32, np.float64, tf.bfloat16.as_numpy_dtype])
def test_a_large_constant_is_read_into_an_aligned_array(tmp_path, dtype):
    values = np.tile(WEIGHTS, 2).astype(dtype)
    (path := tmp_path / "graph.pb").write_bytes(serialized(values=values))
    model = passes.load(path)
    tensor = model.graph.value("w").tensor
    assert tensor.proto is None and tensor.array.flags.aligned and np.array_equal(tensor.array, values)
    assert tf.compat.v1.GraphDef.FromString(graph_def_bytes(model)) == graph_with(values)


@pytest.mark.parametrize(
    "make",
    [
        lambda: serialized(lambda graph: setattr(tensor_of(graph), "version_number", 1)),
        lambda: serialized(lambda graph: setattr(tensor_of(graph).tensor_shape.dim[0], "name", "rows")),
        lambda: serialized(lambda graph: tensor_of(graph).MergeFromString(b"\xf8\x07\x01")),
        lambda: serialized(lambda graph: graph.node[0].attr["_copy"].tensor.CopyFrom(tensor_of(graph))),
        lambda: serialized(values=np.array([b"x" * 70_000], object)),
        lambda: serialized() + b"\xf8\x07\x01",
        lambda: serialized(lambda graph: tensor_of(graph).MergeFromString(b"\xf8\x07\x01"), np.float32(-0.0)),
        with_a_later_value,
    ],
)
def test_unusual_constants_read_as_the_parser_reads_them(tmp_path, make):
    (path := tmp_path / "graph.pb").write_bytes(data := make())
    assert graph_def_bytes(read_streamed(path)) == graph_def_bytes(passes.load(data))


@pytest.mark.parametrize("length", [1, 30, 40_000, -3])
def test_a_truncated_file_is_left_to_the_parser(tmp_path, length):
    (path := tmp_path / "graph.pb").write_bytes(serialized()[:length])
    assert read_streamed(path) is None
    with pytest.raises(GraphpassError, match=r"truncated|empty"):
        passes.load(path)


def test_content_of_the_wrong_length_is_still_an_error(tmp_path):
    data = serialized(lambda graph: setattr(tensor_of(graph).tensor_shape.dim[0], "size", 199))
    (path := tmp_path / "graph.pb").write_bytes(data)
    with pytest.raises(GraphpassError, match="holds 80800 bytes"):
        _ = passes.load(path).graph.value("w").constant


def with_functions(edit=lambda graph_def: None):
    inner = tf.function(lambda x: tf.split(x * WEIGHTS, 2), autograph=False)
    with tf.Graph().as_default() as graph:
        tf.function(lambda x: inner(x)[1] + 1, autograph=False)(tf.compat.v1.placeholder(tf.float32))
    edit(graph_def := graph.as_graph_def())
    return graph_def.SerializeToString()


def call_by_name(graph_def):
    for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
        for node in (node for node in nodes if node.op == "PartitionedCall"):
            node.op = node.attr["f"].func.name
            node.attr.clear()
    outer, inner = sorted(graph_def.library.function, key=lambda each: len(each.signature.output_arg))
    for node in outer.node_def:
        second = f":{inner.signature.output_arg[1].name}:0"
        node.input[:] = [name.replace(":output:1", second) for name in node.input]


@pytest.mark.parametrize(
    "make",
    [
        with_functions,
        lambda: with_functions(call_by_name),
        lambda: with_functions(lambda graph: graph.library.MergeFromString(b"\xf8\x07\x01")),
        lambda: with_functions(
            lambda graph: graph.library.gradient.add(function_name="f", gradient_func="g")
        ),
        lambda: with_functions() + wire.field(2, wire.field(1, wire.field(1, wire.field(1, b"late")))),
        lambda: serialized() + wire.field(2, b""),
    ],
)
def test_functions_read_as_the_parser_reads_them(tmp_path, make):
    (path := tmp_path / "graph.pb").write_bytes(data := make())
    assert graph_def_bytes(read_streamed(path)) == graph_def_bytes(passes.load(data))


@pytest.mark.parametrize("function", [b"", b"\x0a\x05"])
def test_a_nameless_or_damaged_function_is_left_to_the_parser(tmp_path, function):
    (path := tmp_path / "graph.pb").write_bytes(serialized() + wire.field(2, wire.field(1, function)))
    assert read_streamed(path) is None
