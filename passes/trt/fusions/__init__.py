"""Rewrites that make a segment run faster on a GPU. Importing this registers them as `engine`."""

from passes.manager import register_pipeline
from passes.trt.fusions import (  # noqa: F401
    activations,
    branches,
    convolutions,
    dilations,
    float_sizes,
    normalization,
    pointwise,
    products,
    recurrent,
    reductions,
    scaling,
    shared_loops,
    splitting,
    subsampling,
)

# The bias goes last, since it turns a convolution into an op that no other pattern matches.
# Those marked "?" are unproven in general. They stay out of `engine`, and `tune` tries and checks them.
_ORDER = """
    float-sizes dilations layer-norm recurrent-kernel? shared-loop hoist-projection?
    softmax-shift batch-dense early-bias pad-convolution pad-conv1d pad-pool keep-axes gelu
    rescale-weights? stem pool-last merge-convolutions? concat-norm merge-pointwise
    merge-siblings mean-as-pool stride-earlier join-shortcut joint-heads slice-heads single-pixel
    separate-pointwise late-bias split-convolution split-product bias
"""
ORDER = tuple(f"engine-{name.rstrip('?')}" for name in _ORDER.split())

register_pipeline(
    "engine",
    ",".join(f"engine-{name}" for name in _ORDER.split() if not name.endswith("?")),
    "The fusions, which `build-engines` runs on a private copy of each segment.",
)
