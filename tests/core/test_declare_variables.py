import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import passes
from passes.ops import infer_shapes
from passes.testing.backend import InterpreterBackend
from tests.trt.engines import normal


def export_as_early_releases_did(module, folder, **signatures):
    tf.saved_model.save(module, str(folder), signatures)
    proto = SavedModel.FromString((file := folder / "saved_model.pb").read_bytes())
    for function in proto.meta_graphs[0].graph_def.library.function:
        for argument in function.signature.input_arg:
            argument.ClearField("handle_data")
    file.write_bytes(proto.SerializeToString())
    return passes.load(folder)


def streaming(folder, steps=3, width=4):
    """A recurrent layer that keeps its state between calls."""
    module = tf.Module()
    module.state = tf.Variable(np.zeros((1, width), np.float32))

    def call(x):
        states = tf.scan(lambda h, row: tf.tanh(h @ normal(width, width) + row), x, module.state.read_value())
        module.state.assign(states[-1])
        return {"y": states}

    spec = tf.TensorSpec([steps, 1, width], name="x")
    return export_as_early_releases_did(module, folder, serving_default=tf.function(call, [spec]))


def declare(model):
    return passes.Pipeline("declare-variables").run(model).passes[0].fired


def shapes_read(model):
    shapes = set()
    for function in model.functions.values():
        infer_shapes(function)
        shapes |= {node.output.shape for node in function.find("ReadVariableOp")}
    return shapes


def test_the_shape_reaches_the_functions_that_a_signature_calls(tmp_path):
    assert shapes_read(model := streaming(tmp_path)) == {None}
    assert declare(model)["declare_variable"] >= 2
    assert shapes_read(model) == {(1, 4)}
    assert not declare(model)


def test_a_function_that_gets_variables_of_two_shapes_is_told_neither():
    graph = (model := passes.ir.Model()).graph
    model.functions["read"] = function = passes.ir.Function(model, "read")
    handle, dtype = function.add_argument(passes.ir.DType.RESOURCE), passes.ir.DType.FLOAT32
    function.add_result(function.add("ReadVariableOp", [handle], {"dtype": dtype}).output)
    for size in 2, 3:
        attrs = {"dtype": dtype, "shape": passes.ir.ShapeAttr((size,)), "shared_name": f"v{size}"}
        variable = graph.add("VarHandleOp", attrs=attrs).output
        graph.add(
            "StatefulPartitionedCall", [variable], {"f": passes.ir.FunctionRef("read"), "Tout": (dtype,)}
        )
    assert not declare(model)
    assert shapes_read(model) == {None}


@settings(max_examples=4)
@given(steps=st.integers(1, 4), width=st.integers(2, 5))
def test_a_streaming_layer_runs_in_an_engine_with_tensorflows_values(tmp_path_factory, steps, width):
    folder = tmp_path_factory.mktemp("streaming")
    report = passes.trt.convert(model := streaming(folder / "original", steps, width))
    assert {each.op for each in report.unconverted} == {"ReadVariableOp", "AssignVariableOp"}
    model.save(folder / "converted")
    served = passes.trt.load(folder / "converted", strict=True, backend=InterpreterBackend())
    original, converted = (tf.saved_model.load(str(folder / name)) for name in ("original", "converted"))
    for seed in range(3):
        x = normal(steps, 1, width, seed=seed)
        want = original.signatures["serving_default"](x=x)["y"]
        for each in served, converted:
            assert_allclose(each.signatures["serving_default"](x=x)["y"], want, rtol=1e-4, atol=1e-5)
