import pytest

from passes.testing.network import NetworkError
from tests.testing.network.builder import ramp

TABLE = [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("WRAP", [2, 3, 1, 2, 3, 1, 2, 3]),
        ("CLAMP", [1, 1, 1, 2, 3, 3, 3, 3]),
        ("FILL", [0, 0, 1, 2, 3, 0, 0, 0]),
        ("REFLECT", [3, 2, 1, 2, 3, 2, 1, 2]),
    ],
)
def test_slice_outside_the_input(net, mode, expected):
    net.check(net.add("slice", net.input([1, 2, 3]), (-2,), (8,), (1,), mode=mode), expected)


def test_slice_strides_axes_and_fill(net):
    x = net.input(TABLE)
    net.check(net.add("slice", x, (1, 2), (2, 2), (0, -2)), [[6, 4], [6, 4]])
    net.check(net.add("slice", x, (1,), (2,), (1,), axes=(1,)), [[2, 3], [5, 6]])
    inputs = {1: net.input([1]), 2: net.input([2]), 3: net.input([1]), 4: net.input(9), 5: net.constant([0])}
    net.check(net.add("slice", x, (), (), (), mode="FILL", inputs=inputs), [[4, 5, 6], [9, 9, 9]])


def test_strict_slice_stays_in_bounds(net):
    with pytest.raises(NetworkError, match="out of bounds"):
        net.run(net.add("slice", net.input(ramp(3), dynamic=True), (1,), (3,), (1,)))


@pytest.mark.parametrize(
    ("mode", "indices", "attributes", "expected"),
    [
        ("DEFAULT", 1, {}, [4, 5, 6]),
        ("DEFAULT", [[2, -1, 3, -4]], {"axis": 1}, [[[3, 3, 0, 0]], [[6, 6, 0, 0]]]),
        ("DEFAULT", [[0], [2]], {"axis": 1, "num_elementwise_dims": 1}, [[1], [6]]),
        ("DEFAULT", [[1]], {"axis": 1, "num_elementwise_dims": 1}, [[2], [5]]),
        ("ELEMENT", [[1, 0, 2]], {"axis": 0}, [[4, 2, 0]]),
        ("ND", [[1, 2], [0, 1], [0, 3]], {}, [6, 2, 0]),
        ("ND", [[1]], {}, [[4, 5, 6]]),
        ("ND", [[[2]], [[0]]], {"num_elementwise_dims": 1}, [[3], [4]]),
    ],
)
def test_gather(net, mode, indices, attributes, expected):
    mode = getattr(net.trt.GatherMode, mode)
    net.check(net.add("gather_v2", net.input(TABLE), net.input(indices), mode, **attributes), expected)


def test_negative_gather_from_a_dynamic_dimension_is_undefined(net):
    with pytest.raises(NetworkError, match="undefined"):
        net.run(net.add("gather", net.input(TABLE, dynamic=True), net.input(-1), 0))


def scatter(net, mode, indices, updates, **attributes):
    tensors = map(net.input, (TABLE, indices, updates))
    return net.add("scatter", *tensors, getattr(net.trt.ScatterMode, mode), **attributes)


def test_scatter(net):
    net.check(scatter(net, "ELEMENT", [[2], [0]], [[8], [9]], axis=1), [[1, 2, 8], [9, 5, 6]])
    net.check(scatter(net, "ND", [[1]], [[7, 8, 9]]), [[1, 2, 3], [7, 8, 9]])


@pytest.mark.parametrize("indices", [[[0, 0], [0, 0]], [[0, 0], [2, 0]], [[0, 0], [-1, 0]]])
def test_undefined_scatter(net, indices):
    with pytest.raises(NetworkError, match=r"undefined|out of bounds"):
        net.run(scatter(net, "ND", indices, [8, 9]))


def test_one_hot(net):
    def one_hot(indices, axis):
        return net.add("one_hot", net.input(indices), net.constant([5, 7]), net.constant(2), axis)

    net.check(one_hot([1, 0, 2], -1), [[5, 7], [7, 5], [5, 5]])
    net.check(one_hot([1, 0, 2], 0), [[5, 7, 5], [7, 5, 5]])
    with pytest.raises(NetworkError, match="undefined"):
        net.run(one_hot([-1], 0))


def test_reverse_sequence(net):
    x = net.input(TABLE)
    net.check(net.add("reverse_sequence", x, net.input([2, 1, 0])), [[4, 2, 3], [1, 5, 6]])
    y = net.add("reverse_sequence", x, net.input([2, 3]), batch_axis=0, sequence_axis=1)
    net.check(y, [[2, 1, 3], [6, 5, 4]])
