"""Rewrites that make a segment run faster on a GPU. They apply inside engines only."""

from passes.core.merge_dilations import dilation_rules
from passes.manager import Rule
from passes.trt.fusions import activations, convolutions, normalization, products, reductions

# Each round runs to its end before the next begins.
FUSIONS: list[list[Rule]] = [
    [
        *dilation_rules("Conv2D", "Conv3D", "DepthwiseConv2dNative"),
        *normalization.RULES,
        products.dense_without_reshapes,
        products.bias_before_reshape,
        convolutions.pad_in_convolution,
        convolutions.pad_in_pool,
        reductions.keep_reduced_axes,
    ],
    [
        activations.gelu,
        convolutions.space_to_depth_stem,
        convolutions.widen_hidden_channels,
        products.merge_sibling_products,
    ],
    [convolutions.separate_pointwise_convolutions],
]
