import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bindings import nvrtc
from passes import ops
from passes.ir import DType, GraphpassError, Model, ShapeAttr
from passes.ir.shape import product
from passes.trt import plugins
from passes.trt.plugins.launch import PluginNode
from passes.trt.runtime import Queue
from tests.trt.plugins.registered import lgamma_example, registered
from tests.trt.runtime import simulated

X = np.array([[1, -2, 3], [-4, 5, 6]], np.float32)


@pytest.fixture
def queue(monkeypatch):
    simulated.install(monkeypatch)
    return Queue()


def custom_node(op="Custom", attrs=None, outputs=1, dtype=DType.UNKNOWN):
    graph = Model().graph
    x = graph.add("Placeholder", attrs={"dtype": DType.FLOAT32, "shape": ShapeAttr((None, 3))}).output
    return graph.add(op, [x], attrs, output_types=[dtype] * outputs)


def host(array):
    return simulated.view(array.__cuda_array_interface__["data"][0] or 1, array.shape, array.dtype)


def run(queue, plugin, node, x=X, writable=()):
    with queue.scope() as job:
        given = job.to_device(x)
        outputs, bounds = PluginNode(plugin, node).enqueue(job, [given], writable)
        return job.to_host([given, *outputs]), bounds


def test_shapes_and_types_flow_through_a_custom_op():
    def describe(x, *, copies, absent=2):
        rows, columns = x.shape
        shape = rows, copies * rows, 10 - columns, plugins.cdiv(columns, absent), rows + 1
        return plugins.TensorDesc(shape, np.int32)

    with registered("Custom", describe):
        node = custom_node(attrs={"copies": 4})
        ops.infer_shapes(node.graph)
    rows = node.inputs[0].shape[0]
    assert node.output.dtype is DType.INT32
    assert node.output.shape[:4] == (rows, product([4, rows]), 7, 2)
    assert node.output.shape[4] not in (rows, None)


def positives(x):
    count = plugins.SizeTensor(upper_bound=x.size)
    return plugins.TensorDesc([count.expr], x.dtype), count


@pytest.mark.parametrize("x", [X, -abs(X), X[:0]])
def test_a_size_that_depends_on_the_data(queue, x):
    with registered("Custom", positives) as plugin:

        @plugin.implementation
        def select(x, *, outputs, stream):
            assert stream == queue.stream.handle
            kept, count = map(host, outputs)
            count += (host(x) > 0).sum()
            kept[:count] = host(x)[host(x) > 0]

        (_, kept), bounds = run(queue, plugin, custom_node(), x)
    assert_array_equal(kept, x[x > 0], strict=True)
    assert bounds == [(x.size,)]


def test_a_size_past_its_bound_is_an_error(queue):
    with registered("Custom", positives) as plugin:
        plugin.implementation(lambda x, *, outputs, stream: host(outputs[1]).fill(7))
        with pytest.raises(GraphpassError, match="wrote the size 7, but its upper bound is 6"):
            run(queue, plugin, custom_node())


@pytest.mark.parametrize("writable", [(), (0,)])
def test_an_aliased_input_is_copied_unless_it_may_be_written(queue, writable):
    with registered("Custom", lambda x: x.aliased()) as plugin:
        plugin.implementation(lambda x, *, outputs, stream: np.negative(host(x), out=host(x)))
        (given, result), _ = run(queue, plugin, custom_node(), writable=writable)
    assert_array_equal(result, -X)
    assert_array_equal(given, -X if writable else X)


def test_a_kernel_gets_its_launch_from_the_shapes(queue, monkeypatch):
    launches = []
    monkeypatch.setattr(nvrtc, "compile_source", lambda source, capability: b"")
    monkeypatch.setattr(nvrtc.Kernel, "launch", lambda self, stream, *launch: launches.append(launch))
    with lgamma_example() as plugin:
        node = custom_node("Lgamma", dtype=DType.FLOAT32)
        for rows in (0, 100):
            run(queue, plugin, node, np.ones((rows, 3), np.float32))
        with pytest.raises(plugins.Unsupported, match="not float64"):
            run(queue, plugin, node, np.ones((1, 3)))
    ((grid, block, shared_bytes, (pointer, count)),) = launches
    assert (grid, block, shared_bytes, count) == ((2, 1, 1), (256, 1, 1), 0, 300)
    assert (pointer.dtype, count.dtype) == (np.uint64, np.int64)


def test_outputs_in_a_function_body_are_matched_by_name():
    node = custom_node(outputs=2)
    node.outputs[0].port, node.outputs[1].port = "signs:0", "sizes:0"

    def describe(x):
        return x.like(), x.like(bool)

    with registered("Custom", describe, outputs=["sizes", "signs"]) as plugin:
        plugin.reference(lambda x: (abs(x), x < 0))
        signs, sizes = PluginNode(plugin, node).on_host([X])
    assert_array_equal(signs, X < 0, strict=True)
    assert_array_equal(sizes, abs(X), strict=True)
    with registered("Custom", describe) as plugin, pytest.raises(GraphpassError, match="outputs="):
        run_on_host = PluginNode(plugin, node).on_host
        plugin.reference(lambda x: (abs(x), x < 0))
        run_on_host([X])


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda x: x, "must return new TensorDescs"),
        (lambda x: x.like(np.int32), "gives int32 where the graph has float32"),
        (lambda x: x.like() if x.shape[0] == 2 else None, "no value to test"),
        (lambda x: plugins.TensorDesc([1 - x.size], x.dtype), "negative"),
        (lambda x: positives(x)[0], "did not return"),
        (lambda x, *, axis: x.like(), "lacks the attribute 'axis'"),
    ],
)
def test_mistakes_in_a_plugin_are_named(queue, describe, message):
    with registered("Custom", describe) as plugin, pytest.raises(GraphpassError, match=message):
        plugin.implementation(lambda x, *, outputs, stream: None)
        run(queue, plugin, custom_node(dtype=DType.FLOAT32))


def test_an_op_has_one_plugin():
    with registered("Custom", positives), pytest.raises(GraphpassError, match="already has"):
        plugins.register("Custom")(positives)
