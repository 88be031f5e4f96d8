"""Rewrites that make a segment run faster on a GPU. They apply inside engines only."""

from passes.core.merge_dilations import dilation_rules
from passes.manager import Rule
from passes.trt.fusions import (
    activations,
    convolutions,
    normalization,
    pointwise,
    products,
    reductions,
    splitting,
    subsampling,
)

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
        pointwise.merge_pointwise_convolutions,
        products.merge_sibling_products,
        reductions.mean_as_pool,
        subsampling.stride_earlier,
    ],
    [pointwise.join_summed_convolutions, products.transpose_heads_together],
    [
        pointwise.single_pixel_as_product,
        pointwise.separate_pointwise_convolutions,
        splitting.split_deep_convolution,
        splitting.split_deep_product,
    ],
    [convolutions.bias_in_convolution],
]
