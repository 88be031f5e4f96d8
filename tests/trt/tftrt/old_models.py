"""Models as TF-TRT wrote them, made with a TensorFlow that need not have its ops."""

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

FORMS = ("function", "function-name", "placeholders", "old-placeholders", "arguments")
WORDS = ["ant", "bee"]


def segment(a, b):
    return [tf.nn.relu(a - b, name="first"), a * 3 + b]


def as_engine(node, inputs, outputs):
    """Turn a NodeDef into a TRTEngineOp that has yet to get its subgraph."""
    node.op, node.device = "TRTEngineOp", "/job:localhost/replica:0/task:0/device:GPU:0"
    node.ClearField("attr")
    node.attr["InT"].list.type.extend([tf.float32.as_datatype_enum] * inputs)
    node.attr["OutT"].list.type.extend([tf.float32.as_datatype_enum] * outputs)
    node.attr["static_engine"].b = False
    node.attr["serialized_segment"].s = b""


def embedded(body, form):
    prefix = "" if form == "old-placeholders" else "TensorRT"
    with tf.Graph().as_default() as graph:
        second, first = (tf.compat.v1.placeholder(tf.float32, name=f"{prefix}InputPH_{i}") for i in (1, 0))
        for position, result in reversed(list(enumerate(body(first, second)))):
            tf.identity(result, f"{prefix}OutputPH_{position}")
    graph_def = graph.as_graph_def()
    for node in graph_def.node:
        if form == "arguments" and "PH_" in node.name:
            node.op = "_Arg" if "Input" in node.name else "_Retval"
            node.ClearField("attr")
            node.attr["T"].type, node.attr["index"].i = tf.float32.as_datatype_enum, int(node.name[-1])
    return graph_def.SerializeToString()


def engines_for_calls(graph_def, form="function", body=segment):
    """A copy in which each call of a function named "native_segment" is an engine."""
    result = type(graph_def)()
    result.CopyFrom(graph_def)
    functions = result.library.function
    for nodes, function in [(result.node, None), *((each.node_def, each) for each in functions)]:
        for node in nodes:
            if "f" not in node.attr or "native_segment" not in (name := node.attr["f"].func.name):
                continue
            as_engine(node, len(node.attr["Tin"].list.type), len(node.attr["Tout"].list.type))
            if form == "function":
                node.attr["segment_func"].func.name = name
            elif form == "function-name":
                node.attr["segment_funcdef_name"].s = name.encode()
                node.attr["static_engine"].b, node.attr["serialized_segment"].s = True, b"a plan"
            else:
                node.attr["serialized_segment"].s = embedded(body, form)
            if function is not None:
                rename_port(function, f"{node.name}:output:", f"{node.name}:out_tensor:")
    for position in reversed(range(len(functions))):
        if "function" not in form and "native_segment" in functions[position].signature.name:
            del functions[position]
    return result


def rename_port(function, old, new):
    for node in function.node_def:
        node.input[:] = [new + name[len(old) :] if name.startswith(old) else name for name in node.input]


def engine_of(body=segment):
    @tf.function(autograph=False)
    def native_segment(*inputs):
        return body(*inputs)

    return native_segment


class EngineCache(tf.saved_model.experimental.TrackableResource):
    """Its ops are stand-ins, which `save` turns into TF-TRT's."""

    def __init__(self, file):
        super().__init__()
        file.write_bytes(b"an engine")
        self._file = self._track_trackable(
            tf.saved_model.Asset(str(file)), "_serialized_trt_resource_filename"
        )

    def _create_resource(self):
        return tf.raw_ops.VarHandleOp(dtype=tf.string, shape=[], shared_name="engine_cache")

    def _initialize(self):
        tf.raw_ops.AssignVariableOp(resource=self.resource_handle, value=self._file, name="initialize_engine")

    def _destroy_resource(self):
        tf.raw_ops.DestroyResourceOp(resource=self._create_resource())


class Served(tf.Module):
    """An engine, with a table and a variable that must outlive TF-TRT's resources."""

    def __init__(self, folder):
        self.early = EngineCache(folder / "trt-serialized-engine.TRTEngineOp_0")
        (folder / "words.txt").write_text("\n".join(WORDS))
        index = tf.lookup.TextFileIndex
        lines = tf.lookup.TextFileInitializer(
            str(folder / "words.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        )
        self.table = tf.lookup.StaticHashTable(lines, -1)
        self.trt_engine_resources = {
            "TRTEngineOp_1": EngineCache(folder / "trt-serialized-engine.TRTEngineOp_1")
        }
        self.scale = tf.Variable(np.float32([1, -2]))

    @tf.function(input_signature=[tf.TensorSpec([2], tf.string, "words")], autograph=False)
    def lookup(self, words):
        first, second = engine_of()(tf.cast(self.table.lookup(words), tf.float32), self.scale + 0)
        return {"y": second / 2 + first}

    @tf.function(input_signature=[tf.TensorSpec([2], tf.float32, "x")], autograph=False)
    def plain(self, x):
        first, second = engine_of()(x, self.scale + 0)
        return {"y": tf.tanh(second) - first}


def save(folder):
    """Writes folder/"old", and returns the module that it was made from."""
    module = Served(folder)
    signatures = {"lookup": module.lookup, "serving_default": module.plain}
    tf.saved_model.save(module, str(folder / "old"), signatures)
    saved = SavedModel.FromString((file := folder / "old/saved_model.pb").read_bytes())
    graph_def = saved.meta_graphs[0].graph_def
    graph_def.CopyFrom(engines_for_calls(graph_def))
    for nodes, function in [(graph_def.node, None), *((f.node_def, f) for f in graph_def.library.function)]:
        for node in nodes:
            if node.op == "VarHandleOp" and node.attr["shared_name"].s == b"engine_cache":
                node.op, node.device = "CreateTRTResourceHandle", "/device:GPU:*"
                node.ClearField("attr")
                if function is not None:
                    rename_port(function, f"{node.name}:resource:", f"{node.name}:resource_handle:")
            elif node.name == "initialize_engine":
                node.op = "InitializeTRTResource"
                node.ClearField("attr")
    file.write_bytes(saved.SerializeToString())
    return module
