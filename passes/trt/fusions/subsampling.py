"""Not computing the pixels that a strided 1x1 convolution skips, as between the stages of a ResNet."""

from passes.ir import Node, Value
from passes.ir.shape import static
from passes.manager import Builder, Const, Declined, Op, Outcome, register_pass, rule
from passes.ops import traits
from passes.trt.converters.windows import Window

_ONES = (1, 1, 1, 1)
_PIXELWISE = frozenset({*traits.ADD, "BiasAdd", "Elu", "LeakyRelu", "Mul", "Relu", "Relu6", "Tanh"})
_MAX_DEPTH = 6


def _is_plain_convolution(node: Node) -> bool:
    return (
        node.op in traits.CONVOLUTION_2D
        and node.attr("data_format") == "NHWC"
        and node.attr("dilations") == _ONES
        and node.inputs[1].tensor is not None
    )


def _skipping_strides(node: Node) -> tuple[int, ...] | None:
    """The strides of a 1x1 convolution that reads only some pixels."""
    if not _is_plain_convolution(node) or (node.inputs[1].shape or ())[:2] != (1, 1):
        return None
    strides: tuple[int, ...] = node.attr("strides")
    return None if strides == _ONES or any(node.attr("explicit_paddings", ())) else strides


def _takes_strides(node: Node) -> bool:
    is_static = static((node.inputs[0].shape or ())[1:3]) if node.inputs else None
    return _is_plain_convolution(node) and node.attr("strides") == _ONES and bool(is_static)


def _images(node: Node) -> list[Value] | None:
    """The inputs of an op that treats each pixel alone and alike, leaving out its constants."""
    if node.op not in _PIXELWISE or node.attr("data_format", "NHWC") != "NHWC":
        return None
    images = [value for value in node.inputs if value.tensor is None or (value.rank or 0) > 1]
    return images if all(value.shape == node.output.shape for value in images) else None


def _saves_a_convolution(x: Value, depth: int = _MAX_DEPTH) -> bool:
    if _takes_strides(x.node):
        return True
    images = (_images(x.node) or ()) if depth else ()
    return any(value.has_one_use and _saves_a_convolution(value, depth - 1) for value in images)


def _subsampled(build: Builder, x: Value, strides: tuple[int, ...], depth: int = _MAX_DEPTH) -> Value:
    """Only those pixels of `x`, by new nodes that stand in for the ones that make all of them."""
    node = x.node
    if _takes_strides(node):
        window = Window.of(node, 4, static((node.inputs[1].shape or ())[:2]))
        amounts = window.amounts(static((node.inputs[0].shape or ())[1:3]) or ()) or []
        margins = [0, 0, *amounts[0], *amounts[1], 0, 0]
        return build.like(node, *node.inputs, strides=strides, padding="EXPLICIT", explicit_paddings=margins)
    smaller = {
        value: _subsampled(build, value, strides, depth - 1)
        if value.has_one_use and _saves_a_convolution(value, depth - 1)
        else build.op("MaxPool", value, ksize=_ONES, strides=strides, padding="VALID")
        for value in _images(node) or ()
    }
    return build.like(node, *(smaller.get(value, value) for value in node.inputs))


@register_pass("engine-stride-earlier")
@rule(Op("Conv2D", "x", Const()))
def stride_earlier(build: Builder, x: Value) -> Outcome:
    """The stride moves up to the convolution that makes the input, which then does a fraction of its work.

    Example: `Conv2D(Relu(Conv2D(x, a)), b, strides=2)` with a 1x1 `b` takes the stride with `a`.
    """
    strides, readers = _skipping_strides(build.node), list(x.users)
    if strides is None or not _saves_a_convolution(x):
        return None
    if any(_skipping_strides(reader) != strides for reader in readers):
        return Declined("other nodes read the skipped pixels")
    smaller = _subsampled(build, x, strides)
    for reader in readers:
        build.graph.replace(reader, build.like(reader, smaller, reader.inputs[1], strides=_ONES))
    return True
