"""Images, audio and Fourier transforms."""

from passes.ir import Node
from passes.ops.registry import PartialShape, shape_rule
from passes.ops.sizes import Size, shape_of, with_rank

_DIMENSIONS = {"": 1, "2D": 2, "3D": 3}


@shape_rule("ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", "ScaleAndTranslate")
def resize_shape(node: Node) -> PartialShape:
    batch, _, _, channels = with_rank(node.inputs[0], 4)
    return (batch, *(node.inputs[1].elements or (None, None)), channels)


@shape_rule("CropAndResize")
def crop_shape(node: Node) -> PartialShape:
    image, boxes, _, size = node.inputs
    count = None if boxes.shape is None else boxes.shape[0]
    return (count, *(size.elements or (None, None)), with_rank(image, 4)[3])


@shape_rule("AdjustContrastv2", "AdjustHue", "AdjustSaturation", "HSVToRGB", "RGBToHSV")
@shape_rule(*(f"{name}{suffix}" for name in ("FFT", "IFFT") for suffix in _DIMENSIONS))
def unchanged_shape(node: Node) -> PartialShape:
    return node.inputs[0].shape


@shape_rule("DecodeWav")
def wav_shape(node: Node) -> list[PartialShape]:
    sizes = (node.attr("desired_samples"), node.attr("desired_channels"))
    return [tuple(size if size > 0 else None for size in sizes), ()]


@shape_rule("AudioSpectrogram")
def spectrogram_shape(node: Node) -> PartialShape:
    (samples, channels), window = with_rank(node.inputs[0], 2), node.attr("window_size")
    frames = max((samples - window) // node.attr("stride") + 1, 0) if isinstance(samples, int) else None
    return (channels, frames, (1 << (window - 1).bit_length()) // 2 + 1)


@shape_rule("Mfcc")
def mfcc_shape(node: Node) -> PartialShape:
    return (*with_rank(node.inputs[0], 3)[:2], node.attr("dct_coefficient_count"))


@shape_rule(*(f"{name}{suffix}" for name in ("RFFT", "IRFFT") for suffix in _DIMENSIONS))
def real_fft_shape(node: Node) -> PartialShape:
    count = _DIMENSIONS[node.op.partition("FFT")[2]]
    lengths: list[Size] = list(node.inputs[1].elements or (None,) * count)
    if node.op.startswith("R"):
        last = lengths[-1]
        lengths[-1] = last // 2 + 1 if isinstance(last, int) and last else None
    return (*shape_of(node.inputs[0])[:-count], *lengths)
