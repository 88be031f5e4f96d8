import numpy as np
import pytest

from passes.testing.network import NetworkError
from tests.testing.network.builder import ramp


@pytest.mark.parametrize(
    ("mode", "transform", "attributes", "expected"),
    [
        ("NEAREST", "ASYMMETRIC", {"nearest_rounding": "FLOOR"}, [0, 0, 8, 8]),
        ("NEAREST", "ASYMMETRIC", {"nearest_rounding": "HALF_UP"}, [0, 8, 8, 8]),
        ("NEAREST", "ASYMMETRIC", {"nearest_rounding": "HALF_DOWN"}, [0, 0, 8, 8]),
        ("NEAREST", "HALF_PIXEL", {"nearest_rounding": "CEIL"}, [0, 8, 8, 8]),
        ("LINEAR", "ASYMMETRIC", {}, [0, 4, 8, 8]),
        ("LINEAR", "ALIGN_CORNERS", {}, [0, 2, 4, 6, 8]),
        ("LINEAR", "HALF_PIXEL", {}, [0, 2, 6, 8]),
        ("LINEAR", "HALF_PIXEL", {}, [4]),
        ("LINEAR", "HALF_PIXEL", {"selector_for_single_pixel": "UPPER"}, [0]),
        ("CUBIC", "ASYMMETRIC", {}, [0, 4, 8, 8.75]),
        ("CUBIC", "ASYMMETRIC", {"cubic_coeff": -0.5, "exclude_outside": True}, [0, 4, 8, 9]),
    ],
)
def test_resize(net, mode, transform, attributes, expected):
    attributes = {"resize_mode": mode, "coordinate_transformation": transform, **attributes}
    y = net.add("resize", net.input([[[[0.0, 8]]]]), shape=(1, 1, 1, len(expected)), **attributes)
    net.check(y, np.float32([[[expected]]]))


def test_resize_by_scales_or_to_a_tensors_shape(net):
    x, expected = net.input(ramp(1, 1, 2, 2), dynamic=True), [[[[0.0], [0], [2], [2]]]]
    net.check(net.add("resize", x, scales=[1, 1, 2, 0.75]), expected)
    net.check(net.add("resize", x, inputs={1: net.input([1, 1, 4, 1])}), expected)


def test_cubic_resizes_only_the_last_two_dimensions(net):
    x = net.input(ramp(1, 2, 2, 1), dynamic=True)
    with pytest.raises(NetworkError, match=r"last 2|innermost"):
        net.run(net.add("resize", x, inputs={1: net.input([1, 4, 4, 1])}, resize_mode="CUBIC"))


@pytest.mark.parametrize(
    ("mode", "outside", "align", "expected"),
    [
        ("LINEAR", "FILL", True, [2, 6, 4]),
        ("LINEAR", "FILL", False, [1, 7, 0]),
        ("LINEAR", "CLAMP", False, [2, 7, 8]),
        ("LINEAR", "REFLECT", True, [2, 6, 6]),
        ("LINEAR", "REFLECT", False, [2, 7, 7]),
        ("NEAREST", "FILL", False, [2, 8, 0]),
        ("CUBIC", "CLAMP", True, [2, 6.1875, 8.375]),
    ],
)
def test_grid_sample(net, mode, outside, align, expected):
    x, grid = net.input([[[[2.0, 4, 8]]]]), net.input([[[[-1, 0], [0.5, 0], [1.5, 0]]]])
    y = net.add("grid_sample", x, grid, interpolation_mode=mode, sample_mode=outside, align_corners=align)
    net.check(y, np.float32([[[expected]]]))
