"""Lists, variables, loops and host ops around engines, against TensorFlow."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import passes
from bindings import tensorflow, tensorflow_calls
from passes.ir import GraphpassError
from passes.testing.backend import InterpreterBackend
from passes.trt.runtime import EngineError, Queue
from passes.trt.serving import FallbackError, FallbackWarning, program
from passes.trt.serving.in_tensorflow import InTensorFlow
from tests.graphs import Traced, assert_same, v1_control_flow
from tests.trt.serving import models

X = np.float32([[1, 2, 3], [4, -5, 6]])
SPEC = [tf.TensorSpec([2, 3], name="x")]


pytestmark = pytest.mark.usefixtures("quick_builds")


@contextlib.contextmanager
def without_tensorflow():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensorflow, "is_installed", lambda: False)
        yield


def serve(model, **options):
    return passes.trt.load(model, **{"strict": True, "backend": InterpreterBackend(), **options})


def engine(x):
    return tf.abs(x * 2 + 1) - 3


def array(x, size=4, **options):
    return tf.TensorArray(tf.float32, size, **options)


def pushed_and_popped(x):
    items = tf.raw_ops.EmptyTensorList(element_shape=-1, max_num_elements=-1, element_dtype=tf.float32)
    for item in (x, x[0]):
        items = tf.raw_ops.TensorListPushBack(input_handle=items, tensor=item)
    items, last = tf.raw_ops.TensorListPopBack(input_handle=items, element_shape=-1, element_dtype=tf.float32)
    longer = tf.raw_ops.TensorListResize(input_handle=items, size=2)
    return last, tf.raw_ops.TensorListStack(input_handle=longer, element_shape=-1, element_dtype=tf.float32)


def growing(x):
    def step(i, rows):
        return i + 1, rows.write(i, tf.tile(x, [i + 1, 1]))

    rows = array(x, 0, dynamic_size=True, infer_shape=False)
    rows = tf.while_loop(lambda i, rows: i < 3, step, [0, rows])[1]
    return rows.concat(), rows.size()


HOST_ONLY = {
    "the bucket of log(0), as in MPNet": lambda x: tf.cast(tf.math.log(x - x), tf.int32),
    "unwritten items": lambda x: (array(x).write(2, x).stack(), array(x, element_shape=[2]).read(1)),
    "no items": lambda x: array(x, 0, element_shape=[2]).stack() + x[0, 0],
    "scatter and gather": lambda x: array(x).scatter([3, 1], x).gather([1, 0, 3]),
    "push and pop": pushed_and_popped,
    "growing": growing,
    "map": lambda x: tf.map_fn(lambda row: row[::-1], x),
    "case": lambda x: [
        tf.switch_case(tf.cast(x[i, 1], tf.int32) - 2, [lambda: x, lambda: -x]) for i in (0, 1)
    ],
    "beyond folding": lambda x: (tf.sigmoid(x * np.inf), tf.reduce_max(x[:0]), tf.reduce_mean(x[:0])),
    "views": lambda x: (tf.reshape(x, [-1]), tf.shape(x), tf.squeeze(x[None], 0)),
}


@pytest.mark.parametrize("name", HOST_ONLY)
def test_host_steps_match_tensorflow(name):
    graph = Traced(HOST_ONLY[name], {"x": [None, 3]}, x=X)
    with without_tensorflow():
        outputs = serve(graph.load()).signatures["serving_default"](X)
    for got, want in zip(outputs.values(), graph.run(), strict=True):
        assert_same(got, want)
        assert not np.shares_memory(got, X)


@pytest.mark.parametrize("is_installed", [True, False])
def test_an_index_out_of_range_is_an_error(is_installed):
    graph = Traced(lambda x, i: array(x).write(0, x).read(i), x=X, i=np.int32(0))
    with contextlib.nullcontext() if is_installed else without_tensorflow():
        signature = serve(graph.load()).signatures["serving_default"]
    for index in (-1, 4):
        with pytest.raises(GraphpassError, match=r"out of range|Trying to access"):
            signature(x=X, i=index)
    assert signature.needs_tensorflow is None


@pytest.mark.parametrize("v1", [False, True])
def test_engines_in_branches_need_no_tensorflow(v1):
    def function(x):
        return tf.cond(x[0, 0] > 0, lambda: tf.cumsum(engine(x)), lambda: engine(tf.cumsum(x, 1)))

    with v1_control_flow() if v1 else contextlib.nullcontext():
        graph = Traced(function, x=X)
    passes.trt.convert(model := graph.load(), exclude_ops=["Cumsum"], pipeline="prune")
    with without_tensorflow():
        served = serve(model)
    for x in (X, -X):
        assert_array_equal(served.signatures["serving_default"](x)["out0"], graph.run(x=x)[0])
    assert served.statistics.engine_calls >= 2


def test_a_loop_around_an_engine_and_eager_tensors_skip_tensorflows_graph(monkeypatch):
    graph = Traced(lambda x: tf.map_fn(lambda row: tf.cumsum(engine(row)), x), x=X)
    passes.trt.convert(model := graph.load(), exclude_ops=["Cumsum"])
    monkeypatch.setattr(InTensorFlow, "function", lambda self, key: pytest.fail("TensorFlow loaded it"))
    served = serve(model)
    output = served.signatures["serving_default"](tf.constant(X))["out0"]
    assert_array_equal(output.numpy(), graph.run()[0])
    assert served.statistics.engine_calls >= 2


def test_a_convolution_outside_engines_runs_in_tensorflow_if_there_is_one():
    x = np.ones((1, 4, 4, 1), np.float32)
    graph = Traced(lambda x: tf.nn.conv2d(x, np.ones((2, 2, 1, 3), np.float32), 1, "SAME"), x=x)
    for context, has_program in ((contextlib.nullcontext, False), (without_tensorflow, True)):
        with context():
            signature = serve(graph.load()).signatures["serving_default"]
        assert (signature.needs_tensorflow, signature._program is not None) == (None, has_program)
        assert_array_equal(signature(x)["out0"], graph.run()[0])


class Stateful(tf.Module):
    def __init__(self):
        self.total, self.calls = tf.Variable(np.zeros_like(X)), tf.Variable(0)

    def step(self, x):
        self.calls.assign_add(1)
        return {"y": self.total.assign(self.total + engine(x))}

    def edit(self, x):
        self.total.scatter_add(tf.IndexedSlices(x, [1, 1]))
        self.total.scatter_nd_update([[0, 2]], x[0, :1])
        return {"y": self.total.sparse_read([1, 0])}

    def peek(self, x):
        return {"y": self.total * 1 + x, "calls": self.calls.read_value()}

    def text(self, x):
        return {"y": tf.strings.as_string(self.calls.assign_add(1)), "total": self.total.assign_sub(x)}


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("stateful"), Stateful()
    signatures = {key: tf.function(getattr(module, key), SPEC) for key in ("step", "edit", "peek", "text")}
    tf.saved_model.save(module, str(folder / "original"), signatures)
    passes.trt.convert(model := passes.load(folder / "original"))
    model.save(folder / "converted")
    return folder / "converted"


def test_signatures_share_variables_in_and_outside_tensorflow(stateful):
    served, module = serve(stateful), Stateful()
    assert [key for key, each in served.signatures.items() if each.needs_tensorflow] == ["text"]
    for key in ["step", "edit", "peek", "text", "text", "step", "text", "peek", "edit", "step"]:
        given = X.copy()
        got, want = served.signatures[key](given), getattr(module, key)(tf.constant(X))
        for name, value in want.items():
            assert_array_equal(got[name], value.numpy())
            got[name][...] = 0
        given[...] = 0


def test_updates_from_many_threads_are_all_kept(stateful):
    signatures = serve(stateful).signatures
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda turn: signatures[["step", "text", "peek"][turn % 3]](X), range(60)))
    outputs = signatures["peek"](0 * X)
    assert outputs["calls"] == 40
    assert_array_equal(outputs["y"], 20 * (engine(X) - X))


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_fallback_updates_a_variable_once(stateful, is_installed):
    class Failing(InterpreterBackend):
        def load(self, *arguments, **options):
            raise EngineError("out of memory")

    with contextlib.nullcontext() if is_installed else without_tensorflow():
        signatures = serve(stateful, backend=Failing(), strict=False).signatures
    with pytest.warns(FallbackWarning):
        assert_array_equal(signatures["step"](X)["y"], engine(X))
        assert signatures["peek"](X)["calls"] == 1


def test_reference_variables_and_an_init_op(tmp_path):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [], "x")
        count, late = (v1.Variable(1.0, use_resource=False) for _ in range(2))
        with tf.control_dependencies([v1.assign_add(count, x)]):
            doubled = count * 2
        session.run(v1.global_variables_initializer())
        builder, describe = v1.saved_model.Builder(str(tmp_path / "m")), v1.saved_model.predict_signature_def
        signatures = {
            "count": describe({"x": x}, {"y": doubled}),
            "late": describe({"x": x}, {"y": late + x}),
        }
        builder.add_meta_graph_and_variables(session, ["serve"], signatures, main_op=v1.assign(late, 7.0).op)
        builder.save()
    signatures = serve(tmp_path / "m").signatures
    assert [signatures["count"](1.0)["y"] for _ in range(2)] == [4, 6]
    assert signatures["count"].needs_tensorflow is None
    assert signatures["late"](1.0)["y"] == 8


def test_sparse_and_ragged_outputs(tmp_path):
    def function(x):
        y = tf.nn.relu(engine(x))
        return {"sparse": tf.sparse.from_dense(y), "ragged": tf.RaggedTensor.from_tensor(y, [1, 3])}

    module = tf.Module()
    module.f = tf.function(function, SPEC)
    tf.saved_model.save(module, str(tmp_path), module.f)
    passes.trt.convert(model := passes.load(tmp_path))
    signature, want = serve(model).signatures["serving_default"], function(X)
    assert_array_equal(signature(X)["sparse_indices"], want["sparse"].indices)
    assert_array_equal(signature(X)["ragged_component_0"], want["ragged"].values)
    for call in (signature, tf.function(lambda x: signature(x))):
        got = call(tf.constant(X))
        assert got["ragged"].to_list() == want["ragged"].to_list()
        assert_array_equal(tf.sparse.to_dense(got["sparse"]), tf.sparse.to_dense(want["sparse"]))


def test_engines_run_where_the_objects_call_other_functions_than_the_graph(tmp_path):
    """As in what Keras 3.8 to 3.13 export."""
    module = tf.Module()
    module.f = tf.function(lambda x: {"y": tf.strings.as_string(engine(x))}, SPEC)
    tf.saved_model.save(module, str(tmp_path / "in"), module.f)
    model = passes.load(tmp_path / "in")
    call = model.graph.value(model.signatures["serving_default"].outputs["y"]).node
    twin = passes.ir.copying.copy_function(model.functions[call.callees[0]], model)
    passes.ir.calls.redirect(call, call.callees[0], twin.name)
    assert passes.trt.convert(model).engines
    served = serve(model)
    for x in (X, tf.constant(X)):
        assert_array_equal(served.signatures["serving_default"](x)["y"], module.f(X)["y"])
    assert served.statistics.engine_calls == 2


def test_views_stay_on_the_device_and_a_check_shares_the_wait_for_the_results(gpu):
    model = passes.ir.Model()
    graph, first = model.graph, models.add_engine(models.placeholder(model))
    view = graph.add("Reshape", [first, models.constant(graph, np.int32([-1, 3]))]).output
    last, ok = models.add_engine(view), graph.add("IsFinite", [first]).output
    ok = graph.add("All", [ok, models.constant(graph, np.int32([0, 1]))]).output
    check = graph.add("Assert", [ok, models.constant(graph, np.array("told you"))])
    models.finish(model, y=graph.add("Identity", [last], control_inputs=[check]).output)
    served = passes.trt.load(model, specialize=False)
    signature = served.signatures["serving_default"]
    assert_allclose(signature(Queue().to_device(X))["y"].numpy(), models.scaled(models.scaled(X)))
    plain = passes.trt.load(models.chain("engine", "engine"), specialize=False)
    waits = []
    for each in (plain, served):
        each.warm_up([{"x": X}])
        gpu.calls.clear()
        assert_allclose(each.signatures["serving_default"](X)["y"], models.scaled(models.scaled(X)))
        waits.append(gpu.calls["cuStreamSynchronize"])
    assert waits[0] == waits[1] > 0
    with pytest.raises(GraphpassError, match="told you"):
        signature(X * np.inf)


def test_results_from_tensorflow_are_the_callers_own():
    graph = Traced(lambda x: (tf.constant(X), tf.reshape(x, [-1]), tf.strings.as_string(x)), x=X)
    signature = serve(graph.load()).signatures["serving_default"]
    for given in [X.copy() for _ in range(4)]:
        outputs = signature(given)
        assert_array_equal(outputs["out0"], X)
        outputs["out0"][...] = outputs["out1"][...] = 0
        assert_array_equal(given, X)


def test_a_large_variable_reaches_the_gpu_once_for_each_value(gpu, monkeypatch):
    monkeypatch.setattr(program, "_SMALLEST_RESIDENT_BYTES", 1)
    model, rows = passes.ir.Model(), X
    graph, x = model.graph, models.placeholder(model)
    attrs = {"dtype": x.dtype, "shape": passes.ir.ShapeAttr(rows.shape)}
    handle = graph.add("VarHandleOp", attrs=attrs, name="v").output
    model.variables["v"] = passes.ir.Tensor.of(rows)
    read = graph.add("ReadVariableOp", [handle], {"dtype": x.dtype}).output
    update = graph.add("AssignVariableOp", [handle, x])
    models.finish(
        model, y=models.add_engine(read), z=graph.add("Identity", [x], control_inputs=[update]).output
    )
    Signature = passes.ir.Signature
    model.signatures = {"get": Signature({}, {"y": "y:0"}), "set": Signature({"x": "x:0"}, {"z": "z:0"})}
    signatures, waits = serve(model, backend=None, specialize=False).signatures, []
    for value in (rows, rows * 2):
        signatures["set"](value)
        for _ in range(2):
            gpu.calls.clear()
            assert_array_equal(signatures["get"]()["y"], models.scaled(value))
            waits.append(gpu.calls["cuStreamSynchronize"])
    assert waits[3] == waits[1] < waits[2]


@pytest.mark.parametrize("seed", [None, 1])
def test_only_seeded_noise_needs_tensorflow(seed):
    graph = Traced(lambda x: tf.random.normal([2000], seed=seed) + x, x=np.float32(5))
    signature = serve(graph.load()).signatures["serving_default"]
    first, second = (signature(5.0)["out0"] for _ in range(2))
    assert bool(signature.needs_tensorflow) == bool(seed)
    assert_allclose([first.mean(), first.std(), (first - second).std()], [5, 1, 2**0.5], rtol=0.15)


def test_a_slow_signature_tries_tensorflows_thread_pool(monkeypatch):
    monkeypatch.setattr(tensorflow_calls, "_SLOW_SECONDS", 0)
    threads = []

    def function(x):
        return tf.numpy_function(lambda x: threads.append(threading.get_ident()) or x, [x], tf.float32)

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        y = function(tf.compat.v1.placeholder(tf.float32, name="x"))
        call = tensorflow_calls.SessionCall(session, ["x:0"], [y.name, "x:0", y.name])
        for _ in range(8):
            assert_array_equal(call([X], False), [X] * 3)
            for thread in threading.enumerate():
                if thread.name == "graphpass session":
                    thread.join()
        call([X], True)
    is_inline = [each == threading.get_ident() for each in threads]
    assert is_inline[:4] == [True] * 4 and is_inline[5:] == [False] * 3 + [True]


@pytest.mark.parametrize("has_other_work", [False, True])
def test_no_rows_for_an_engine_is_no_fallback_unless_work_is_left(has_other_work):
    def function(x, w):
        rows = tf.nn.conv2d(tf.boolean_mask(x, x[:, 0] > 0)[:, None, None], tf.ones([1, 1, 3, 3]), 1, "SAME")
        rows = tf.nn.softmax(
            tf.reduce_mean(tf.nn.max_pool2d(rows, 1, 1, "SAME"), [1, 2]) @ np.eye(3, dtype="f")
        )
        return rows, tf.reduce_sum(rows) + (w @ tf.transpose(w) if has_other_work else w)

    graph = Traced(function, {"x": [None, 3]}, x=-abs(X), w=X)
    passes.trt.convert(model := graph.load())
    signature = serve(model).signatures["serving_default"]
    with pytest.raises(FallbackError) if has_other_work else contextlib.nullcontext():
        for got, want in zip(signature(x=-abs(X), w=X).values(), graph.run(), strict=True):
            assert_same(got, want)
