"""Make a classifier take uint8 pixels, and also return the index of the best class.

graphpass optimize MODEL -o OUT --plugin examples/serve_pixels.py --pipeline serve-pixels,default
"""

import numpy as np

from passes import register_pass
from passes.manager import Builder


@register_pass("serve-pixels")
def serve_pixels(model, *, mean: float = 127.5, scale: float = 1 / 127.5):
    """The input keeps its key. The new output is `label`."""
    (key,) = model.signatures["serving_default"].inputs
    image, scores = model.input(key), model.output()

    build = Builder(image.node)
    floats = build.op("Cast", model.add_input("pixels", np.uint8, image.shape), DstT=image.dtype)
    centred = build.op("Sub", floats, build.constant(mean, image.dtype))
    model.graph.replace_uses(image, build.op("Mul", centred, build.constant(scale, image.dtype)))
    model.remove_input(key)
    model.rename_input("pixels", key)

    build = Builder(scores.node)
    model.add_output("label", build.op("ArgMax", scores, build.constant(-1)))
