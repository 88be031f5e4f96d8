"""Operands for layers, signals, records and random numbers."""

import numpy as np
import tensorflow as tf

from tests.ops.draw import case


def spatial_rank(d):
    return 3 if "3D" in d.op else 2


def window_attrs(d, explicit=False):
    rank = spatial_rank(d)
    attrs = {"strides": [1, *[d.int(1, 3)] * rank, 1], "padding": d.one_of("SAME", "VALID")}
    if explicit and d.chance(0.3):
        attrs |= {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *d.sizes(4, 0, 1), 0, 0]}
    return attrs


def image(d, channels=2):
    return d.floats(d.int(1, 2), *d.sizes(spatial_rank(d), 1, 8), channels)


@case("Conv2D Conv3D DepthwiseConv2dNative")
def convolution(d):
    attrs = window_attrs(d, explicit=d.op != "Conv3D")
    if d.op == "Conv2D":
        attrs["dilations"] = [1, *d.sizes(2, 1, 2), 1]
    return [image(d), d.floats(*d.sizes(spatial_rank(d), 1, 3), 2, d.int(1, 3)), attrs]


@case("MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax")
def pool(d):
    return [
        image(d),
        {"ksize": [1, *d.sizes(spatial_rank(d), 1, 3), 1], **window_attrs(d, d.op == "MaxPool")},
    ]


@case("Conv2DBackpropInput Conv3DBackpropInputV2")
def transposed_convolution(d):
    x, rank = image(d), spatial_rank(d)
    sizes = [x.shape[0], *(2 * size for size in x.shape[1:-1]), 3]
    attrs = {"strides": [1, *[2] * rank, 1], "padding": "SAME"}
    return [
        np.int32(sizes[1:3] if rank == 2 and d.chance(0.2) else sizes),
        d.floats(*[3] * rank, 3, 2),
        x,
        attrs,
    ]


@case("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(d):
    return [image(d), *(np.abs(d.floats(2)) for _ in range(4)), {"is_training": d.chance()}]


def rates(d):
    return {"rates": [1, *d.sizes(2, 1, 2), 1], **window_attrs(d)}


def boxes(d):
    return [d.floats(5, 4), d.floats(5), np.int32(d.int(1, 6)), np.float32(0.5), np.float32(0)]


def complex_signal(d):
    return d.floats(*d.sizes(d.int(2, 3), 4, 6)).astype(np.complex64)


def suppression_attrs(d):
    return {"pad_to_max_output_size": d.chance()}


case("Dilation2D")(lambda d: [image(d), d.floats(2, 2, 2), rates(d)])
case("ExtractImagePatches")(lambda d: [image(d), {"ksizes": [1, 2, 3, 1], **rates(d)}])
case("LRN BiasAddGrad")(lambda d: [image(d)])
case("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")(lambda d: [image(d), d.ints(1, 5, 2)])
case("CropAndResize")(lambda d: [image(d), d.floats(3, 4), np.zeros(3, np.int32), d.ints(1, 4, 2)])
case("SoftmaxCrossEntropyWithLogits")(lambda d: [d.floats(d.one_of(1, 3), 4), d.floats(3, 4)])
case("SparseSoftmaxCrossEntropyWithLogits")(lambda d: [d.floats(3, 4), d.ints(0, 3, 3)])
case("InTopKV2")(lambda d: [d.floats(3, 4), d.ints(0, 3, 3), np.int32(2)])
case("GRUBlockCell")(lambda d: [d.floats(*s) for s in ([2, 3], [2, 4], [7, 8], [7, 4], [8], [4])])
case("BlockLSTM")(
    lambda d: [
        np.int64(3),
        *(d.floats(*s) for s in ([5, 2, 3], [2, 4], [2, 4], [7, 16], [4], [4], [4], [16])),
    ]
)
case("NonMaxSuppression")(lambda d: boxes(d)[:3])
case("NonMaxSuppressionV2")(lambda d: boxes(d)[:4])
case("NonMaxSuppressionWithOverlaps")(lambda d: [d.floats(5, 5), d.floats(5), *boxes(d)[2:]])
case("NonMaxSuppressionV3")(boxes)
case("NonMaxSuppressionV4")(lambda d: [*boxes(d), suppression_attrs(d)])
case("NonMaxSuppressionV5")(lambda d: [*boxes(d), np.float32(0), suppression_attrs(d)])
case("CombinedNonMaxSuppression")(
    lambda d: [
        d.floats(2, 5, 1, 4),
        d.floats(2, 5, 3),
        np.int32(2),
        np.int32(d.int(1, 9)),
        *boxes(d)[3:],
        {"pad_per_class": d.chance()},
    ]
)
case("AudioSpectrogram")(
    lambda d: [d.floats(d.int(1, 40), d.int(1, 2)), {"window_size": d.int(2, 17), "stride": d.int(1, 5)}]
)
case("Mfcc")(
    lambda d: [np.abs(d.floats(1, d.int(1, 3), 257)), np.int32(16000), {"dct_coefficient_count": 10}]
)
case("DecodeWav")(
    lambda d: [
        np.array(tf.audio.encode_wav(d.floats(9, 2), 8000).numpy(), object),
        {"desired_channels": d.one_of(-1, 1), "desired_samples": d.one_of(-1, 4, 20)},
    ]
)
case("FFT IFFT2D ComplexAbs Angle Real")(lambda d: [complex_signal(d)])
case("RFFT RFFT2D")(lambda d: [complex_signal(d).real, d.ints(1, 4, 1 + ("2D" in d.op))])
case("IRFFT IRFFT2D")(lambda d: [complex_signal(d), d.ints(1, 4, 1 + ("2D" in d.op))])
case("RandomUniform RandomStandardNormal TruncatedNormal")(
    lambda d: [np.int32(d.shape()), {"dtype": tf.float32}]
)
case("RandomGamma")(lambda d: [np.int32(d.shape()), np.ones(d.sizes(1), np.float32)])
case("Multinomial")(lambda d: [d.floats(*d.sizes(2)), np.int32(d.int(1, 3))])
case("StringToHashBucketFast")(lambda d: [d.array(None, object), {"num_buckets": 5}])
case("StringSplit")(lambda d: [d.array([3], object), np.array(b"b", object)])
case("DecodeRaw")(lambda d: [np.array([b"ab"] * d.int(1, 3), object), {"out_type": tf.uint8}])
case("DecodeJpeg DecodePng")(
    lambda d: [
        np.array(tf.io.encode_png(np.zeros([2, 4, 3], np.uint8)).numpy(), object),
        {"channels": d.one_of(0, 1, 3)},
    ]
)
case("ParseExample")(
    lambda d: [
        np.array([b""] * d.int(1, 3), object),
        np.array([], object),
        [np.array(b"s", object)],
        [np.array(b"d", object)],
        [d.floats(2)],
        {"sparse_types": [tf.int64], "dense_shapes": [[2]]},
    ]
)
