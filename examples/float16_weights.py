"""Store weights in float16, which halves the file. The model still computes in float32.

graphpass optimize MODEL -o OUT --plugin examples/float16_weights.py --pipeline store-float16,default

`default` does not fold a Cast that would widen a weight, so the weights stay small.
"""

import numpy as np

from passes import Const, Declined, register_pass, rule


@register_pass("store-float16", requires=("default",))
@rule(Const("weights"))
def store_float16(build, weights, *, min_elements=1024):
    """Replace a float32 constant by a float16 one and a Cast. It rounds the weights."""
    if weights.dtype != np.float32 or weights.size < min_elements:
        return None
    if not np.all(np.abs(weights) <= np.finfo(np.float16).max):
        return Declined("a weight does not fit in float16")
    return build.op("Cast", build.constant(weights.astype(np.float16)), DstT=np.float32)
