"""Products, convolutions, pooling and resizing."""

import numpy as np
import tensorflow as tf

from tests.trt.converters.draw import FLOAT32, Dynamic, cases, raw

_HALF_TOO = ("float32", "float32", "float16")


@cases("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", count=6)
def matmul(d, op):
    batch = [] if op == "MatMul" else d.shape(0, 2)
    rows, inner, columns, dtype = (
        d.size(),
        d.size(),
        d.size(),
        d.dtype(FLOAT32 if op.endswith("3") else _HALF_TOO),
    )
    flips = d.flip(), d.flip()
    a = d.tensor(batch + [rows, inner][:: -1 if flips[0] else 1], dtype)
    other = batch if op == "BatchMatMul" else d.broadcastable(batch)
    b = d.tensor(other + [inner, columns][:: -1 if flips[1] else 1], dtype)
    return raw(op, a, b, *([dtype] if op.endswith("3") else []), *flips)


@cases("BatchMatMulV2", count=4)
def one_row(d, op):
    """With a scalar after it, TensorRT-RTX 1.4's own product would be wrong."""
    batch = d.size(2, 8)
    y = raw(op, d.tensor([d.choice([1, batch]), 1, 28]), d.tensor([batch, 28, 16], constant=False))
    return y * 0.75 if d.flip() else y + 0.25


@cases("Einsum", count=22)
def einsum(d, op):
    equation = d.cycle(
        *("ab,bc->ac", "abc,cde->abde", "aecd,abcd->acbe", "acbe,aecd->abcd", "abcd,cde->abe", "a,a->"),
        *("a,b->ba", "abc->ca", "...ab,...bc->...ac", "ab,ab->ab", "abc,dc->a"),
    )
    sizes = {label: d.size(1, 3) for label in "abcdey"}
    terms = equation.split("->")[0].replace("...", "y").split(",")
    return raw(op, [d.tensor([sizes[label] for label in term]) for term in terms], equation)


class Geometry:
    """A window's attributes, and a way to write the op channels first yet run it channels last."""

    def __init__(self, d, rank, paddings=("SAME", "VALID"), dilates=False):
        self.d, self.rank = d, rank
        self.kernel = [d.randint(1, 3) for _ in range(rank)]
        is_dilated = dilates and d.random() < 0.3
        self.strides = [1 if is_dilated else d.randint(1, 3 if rank == 2 else 2) for _ in range(rank)]
        self.dilations = [d.randint(1, 2) if is_dilated else 1 for _ in range(rank)]
        self.padding = d.choice(paddings)
        self.edges = [[d.randrange(size), d.randrange(size)] for size in self.kernel]
        self.sizes = [d.size(0, 2) + ((k - 1) * step + 1) for k, step in zip(self.kernel, self.dilations)]
        self.is_first = d.random() < 0.3

    def spread(self, entries, is_first, rest=1):
        return [rest, rest, *entries] if is_first else [rest, *entries, rest]

    def apply(self, make, x):
        """`make(x, spread, attrs)` adds the op."""

        def made(x, is_first):
            spatial = "DHW"[-self.rank :]
            attrs = {"padding": self.padding, "data_format": f"NC{spatial}" if is_first else f"N{spatial}C"}
            if self.padding == "EXPLICIT":
                attrs["explicit_paddings"] = np.ravel(self.spread(self.edges, is_first, [0, 0])).tolist()
            return make(x, lambda entries: self.spread(entries, is_first), attrs)

        if not self.is_first:
            return made(x, False)
        order = [0, self.rank + 1, *range(1, self.rank + 1)]
        self.d.oracle = lambda: tf.transpose(made(x, False), order)
        return made(tf.transpose(x, order), True)


@cases("Conv2D", count=16)
@cases("Conv3D", "DepthwiseConv2dNative", count=8)
def convolution(d, op):
    is_planar = op != "Conv3D"
    g = Geometry(d, 2 if is_planar else 3, ["SAME", "VALID", *["EXPLICIT"] * is_planar], op == "Conv2D")
    if op == "DepthwiseConv2dNative":
        g.strides[1] = g.strides[0]
    groups, dtype = d.randint(1, 2) if op == "Conv2D" else 1, d.dtype(FLOAT32)
    x = d.tensor([d.size(1, 1), *g.sizes, 2 * groups], dtype)
    kernel = d.tensor([*g.kernel, 2, groups * d.randint(1, 2)], dtype, constant=d.number % 5 != 4)
    return g.apply(
        lambda x, spread, attrs: raw(
            op, x, kernel, spread(g.strides), dilations=spread(g.dilations), **attrs
        ),
        x,
    )


@cases("Conv2D", "DepthwiseConv2dNative", count=2)
def clipped_then_shifted(d, op):
    """With no bias of its own, TensorRT-RTX 1.4 would add before it clips."""
    y = raw(op, d.tensor([d.size(), 5, 5, 4]), d.array([3, 3, 4, 2], low=-1, high=1), [1] * 4, padding="SAME")
    return tf.nn.relu6(y) + 2


@cases("Conv2D", count=6)
def saturated(d, op):
    """Most results reach the upper end of the clip."""
    kernel = d.array([1 + d.number % 2 * 2] * 2 + [8, [2, 12, 16][d.number % 3]], low=-2, high=2)
    return tf.nn.relu6(raw(op, d.tensor([d.size(), 5, 5, 8]), kernel, [1] * 4, padding="SAME"))


@cases("Conv2D", count=6)
def enlarged_between_convolutions(d, op):
    """TensorRT-RTX 1.4 would write the first one's result straight into the larger image."""
    y = tf.nn.conv2d(d.tensor([d.size(2, 2), 3, 3, 3]), d.array([3, 3, 3, 16], low=-1, high=1), 1, "SAME")
    y = tf.nn.relu(y + 1) if d.number > 3 else y
    edges = [[0, 0], [1, 2], [0, 0], [0, 0]]
    y = tf.concat([y, tf.abs(y)], 2) if d.number % 4 < 2 else tf.pad(y, edges)
    return raw(op, y, d.array([3, 3, 16, 3], low=-1, high=1), [1] * 4, padding="SAME")


@cases("Conv2DBackpropInput", count=14)
@cases("Conv3DBackpropInputV2", count=6)
def transposed_convolution(d, op):
    is_planar = op == "Conv2DBackpropInput"
    g = Geometry(d, 2 if is_planar else 3, ["SAME", "VALID", *["EXPLICIT"] * is_planar])

    def convolved(size, kernel, stride, edge):
        if isinstance(size, Dynamic):
            return Dynamic(*(convolved(each, kernel, stride, edge) for each in (size.small, size.large)))
        padding = {"SAME": kernel - 1, "VALID": 0, "EXPLICIT": sum(edge)}[g.padding]
        return (size + padding - kernel) // stride + 1

    batch = d.size(1, 2)
    x = d.tensor([batch, *map(convolved, g.sizes, g.kernel, g.strides, g.edges), 2])
    has_gaps = any(stride > size for stride, size in zip(g.strides, g.kernel))
    kernel = d.tensor([*g.kernel, 3, 2], constant=has_gaps or not is_planar or d.number % 3 != 2)
    wanted = d.sizes([batch, *g.sizes, 3])

    def make(x, spread, attrs):
        is_first = attrs["data_format"].startswith("NC")
        sizes = tf.gather(wanted, [0, g.rank + 1, *range(1, g.rank + 1)]) if is_first else wanted
        return raw(op, sizes, kernel, x, spread(g.strides), **attrs)

    return g.apply(make, x)


@cases("Conv2DBackpropInput", count=12)
def upsampling(d, op):
    """As in decoders, and large enough for windows to overlap in the middle."""
    size, stride = d.choice([(2, 2), (3, 2), (3, 2), (4, 2), (5, 2), (3, 3), (3, 1)])
    padding, channels = d.choice(["SAME", "VALID"]), d.choice([2, 8])
    x, kernel = d.tensor([d.size(1, 2), d.size(2), d.size(2), channels]), d.array([size, size, 3, channels])
    lengths = tf.shape(x)[1:3] * stride + (size - stride) * (padding == "VALID")
    return raw(op, tf.concat([tf.shape(x)[:1], lengths, [3]], 0), kernel, x, [1, stride, stride, 1], padding)


@cases("MaxPool", "AvgPool", count=10)
@cases("MaxPoolV2", "MaxPool3D", "AvgPool3D")
def pool(d, op):
    g = Geometry(d, 3 if op.endswith("3D") else 2, ["SAME", "VALID", *["EXPLICIT"] * (op == "MaxPool")])
    x = d.tensor([d.size(1, 1), *g.sizes, 2], d.dtype(_HALF_TOO if op == "MaxPool" else FLOAT32))
    return g.apply(lambda x, spread, attrs: raw(op, x, spread(g.kernel), spread(g.strides), **attrs), x)


def _mode(d):
    return d.cycle({}, {"align_corners": True}, {"half_pixel_centers": True})


@cases("ResizeBilinear", "ResizeNearestNeighbor", count=12)
def resize(d, op):
    x = d.tensor([1, d.size(1, 5), d.size(1, 5), 2], d.dtype((*_HALF_TOO, "uint8", "int32")))
    return raw(op, x, d.sizes([d.size(1, 7), d.size(1, 7)]), **_mode(d))


@cases("ResizeBilinear", "ResizeNearestNeighbor", count=6)
def enlarge(d, op):
    x = d.tensor([d.size(1, 1), d.size(1, 2), d.size(1, 2), 2])
    return raw(op, x, tf.shape(x)[1:3] * [d.randint(1, 3), d.choice([2, 3, 7])], **_mode(d))


@cases("ResizeNearestNeighbor", count=6)
def where_float32_rounds(d, op):
    """At these sizes, exact arithmetic picks other pixels than TensorFlow does."""
    old, new = d.cycle(
        (Dynamic(2, 26), Dynamic(82, 22 * 4)),
        (Dynamic(3, 27), Dynamic(83, 89)),
        (Dynamic(2, 14), Dynamic(41, 47)),
    )
    if not d.is_dynamic:
        old, new = old.small, new.small
    return raw(op, d.tensor([1, old, 1, 1]), d.sizes([new, 1]), **_mode(d))


def _planar_window(d, dilates):
    """An image, and the sizes, strides, dilations and padding of a window over it."""
    g = Geometry(d, 2, dilates=dilates)
    x = d.tensor([d.size(1, 2), *g.sizes, d.size(1, 3)], d.dtype(FLOAT32))
    return x, *([1, *entries, 1] for entries in (g.kernel, g.strides, g.dilations)), g.padding


@cases("ExtractImagePatches", count=8)
def patches(d, op):
    return raw(op, *_planar_window(d, dilates=True))


@cases("MaxPoolWithArgmax", count=8)
def pool_with_positions(d, op):
    x, kernel, strides, _, padding = _planar_window(d, dilates=False)
    return raw(op, x, kernel, strides, padding, include_batch_in_index=d.flip())


@cases("MaxPoolWithArgmax", count=2)
def unpooled(d, op):
    """Too large, or of unknown size, for a scatter whose indices might repeat."""
    x = d.tensor([d.size(2, 2), 4, 6, 3] if d.is_dynamic else [2, 64, 66, 8], among=[0, 1, 2], exact=True)
    largest, places = raw(op, x, *[[1, 2, 2, 1]] * 2, "SAME", include_batch_in_index=True)
    return tf.scatter_nd(tf.reshape(places, [-1, 1]), tf.reshape(largest, [-1]), [tf.size(x, "int64")])


@cases("Dilation2D")
def dilate(d, op):
    g = Geometry(d, 2, dilates=True)
    x = d.tensor([d.size(1, 2), *g.sizes, 2])
    return raw(op, x, d.array([*g.kernel, 2]), [1, *g.strides, 1], [1, *g.dilations, 1], g.padding)
