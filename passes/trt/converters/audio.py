"""TensorFlow's own audio front end, which keyword-spotting graphs use in place of tf.signal."""

import numpy as np

from passes.ir import Array, Node
from passes.trt.converters.complex_numbers import Complex
from passes.trt.converters.fourier import discrete_transform, precise_product
from passes.trt.network.net import Net
from passes.trt.network.operand import Operand
from passes.trt.network.registry import Arithmetic, converter, require

_LEAST_ENERGY = 1e-12


@converter("AudioSpectrogram", arithmetic=Arithmetic.WIDE)
def spectrogram(net: Net, node: Node, samples: Operand) -> Operand:
    size, stride = node.attr("window_size"), node.attr("stride")
    require(samples.rank == 2 and size > 1 and stride > 0, "the input or the window is malformed")
    count = net.maximum((net.size(samples, 0) - size) // stride + 1, 0)
    positions = net.expand_dims(net.iota(count, np.int32) * stride, [1]) + net.iota(size, np.int32)
    hann = net.constant(np.hanning(size + 1)[:-1], np.float32)
    frames = net.take(net.transpose(samples, [1, 0]), positions, 1) * hann
    length = 1 << (size - 1).bit_length()
    real, imaginary = discrete_transform(Complex(frames), length, length // 2 + 1, -1).parts
    power = real * real + imaginary * imaginary
    return power if node.attr("magnitude_squared") else net.unary("SQRT", power)


@converter("Mfcc", arithmetic=Arithmetic.WIDE)
def cepstrum(net: Net, node: Node, power: Operand, sample_rate: Operand) -> Operand:
    channels, count = node.attr("filterbank_channel_count"), node.attr("dct_coefficient_count")
    require(power.rank == 3 and 0 < count <= channels, "the input or the number of coefficients is wrong")
    bins, rate = power.static_size(2, "the number of frequencies"), sample_rate.constant("the sample rate")
    filters = net.constant(_mel_filters(node, bins, rate.item() / 2 / (bins - 1)), np.float32)
    energies = net.binary("MAX", precise_product(net.unary("SQRT", power), filters), _LEAST_ENERGY)
    cosines = np.sqrt(2 / channels) * np.cos(
        np.outer(np.arange(channels) + 0.5, range(count)) * np.pi / channels
    )
    return precise_product(net.unary("LOG", energies), net.constant(cosines, np.float32))


def _mel_filters(node: Node, bins: int, spacing: float) -> Array:
    """A column of weights for each channel: triangles that are evenly spaced in mels."""
    low, high = node.attr("lower_frequency_limit"), node.attr("upper_frequency_limit")
    first, last = int(1.5 + low / spacing), int(high / spacing)
    require(0 <= low < high and last < bins, "the frequency limits do not suit the sample rate")
    corners = np.linspace(
        np.log1p(low / 700), np.log1p(high / 700), node.attr("filterbank_channel_count") + 2
    )
    mels = np.log1p(np.arange(bins) * spacing / 700)[:, None]
    triangles = np.maximum(1 - np.abs(mels - corners[1:-1]) / (corners[1] - corners[0]), 0)
    triangles[:first] = triangles[last + 1 :] = 0
    return np.asarray(triangles)
