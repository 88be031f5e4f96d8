"""Bicubic, area and filtered resizes, and crops."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import cases, raw

_TYPES = ("float32", "float32", "float16", "uint8", "int32")
_KERNELS = ("box", "lanczos3", "gaussian", "triangle", "lanczos1", "keyscubic", "lanczos5", "mitchellcubic")


def _images(d, batch=None):
    return d.tensor([batch or d.size(1, 2), d.size(2, 11), d.size(2, 11), d.choice([1, 3])], d.dtype(_TYPES))


def _size(d):
    return d.sizes([d.size(1, 9), d.size(1, 9)])


@cases("ResizeBicubic", count=3)
def bicubic(d, op):
    return raw(op, _images(d), _size(d), **d.cycle({"half_pixel_centers": True}, {}, {"align_corners": True}))


@cases("ResizeArea", count=3)
def area(d, op):
    return raw(op, _images(d), _size(d), align_corners=d.number % 4 > 1)


@cases("ScaleAndTranslate", count=8)
def translated(d, op):
    d.is_dynamic = d.number % 8 == 3
    scale, shift = (
        np.array([d.choice(among) for _ in "yx"], "f4") for among in ([1 / 3, 0.5, 1.7], [0, -1, 1.3])
    )
    return raw(op, _images(d), _size(d), scale, shift, kernel_type=d.cycle(*_KERNELS), antialias=d.flip())


@cases("ScaleAndTranslate", count=2)
def antialiased(d, op):
    method = d.cycle("gaussian", "bicubic", "bilinear", "lanczos3")
    d.pipeline = "fold-shapes,fold-constants,prune"
    return tf.image.resize(_images(d), _size(d), method, antialias=True)


@cases("CropAndResize", count=3)
def crops(d, op):
    """Corners at 0 and 1 put samples on the edge, where rounding decides whether they are inside."""
    count, corners = d.size(6, 9), [0, 0, 1, 1, 1, -0.2, 1.2, 0.5, 0.1, 0.3, 0.37, 0.9]
    x, boxes = _images(d, 2), d.tensor([count, 4], exact=True, among=corners)
    images, method = d.tensor([count], "int32", low=0, high=1), "nearest" if d.number % 3 == 2 else "bilinear"
    return raw(op, x, boxes, images, _size(d), method=method, extrapolation_value=d.choice([0, -7]))
