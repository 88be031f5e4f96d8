"""Seeded chains of ops at realistic sizes, which TensorRT fuses as it would a model. Needs no TensorFlow."""

import math
import random

import numpy as np

import passes
from passes.ir import DType, Model, ShapeAttr, Tensor, Value
from passes.ops import infer_shapes

_SIZES = (16, 24, 32, 49, 64, 96, 128, 256, 512)
_MOST_ELEMENTS = 2**19
_steps = []


def _step(*ranks, weight=1):
    def register(function):
        _steps.extend([(function, ranks)] * weight)
        return function

    return register


def error_of(got, want):
    """Relative L2 distance. Where terms cancel, as a normalized row does, their size is the measure."""
    return float(np.linalg.norm(got - want) / max(np.linalg.norm(want), 0.25 * want.size**0.5))


class Chain(random.Random):
    """Values stay near 1. The seed's thousands choose a family; `length` keeps only the first steps."""

    def __init__(self, seed, length=None):
        super().__init__(seed)
        self._values, self.model, self.steps = np.random.default_rng(seed), Model(), []
        self.batch, self.is_dynamic = self.choice([1, 2, 8, 32]), seed % 4 == 3
        self.sizes, self.shapes, self._inputs = _SIZES, {}, []
        # Two sets of inputs: the usual sizes, and the smallest.
        self.feeds = [{}, {}]
        x, plan = _FAMILIES[seed // 1000 % len(_FAMILIES)](self)
        self.earlier = [x]
        for options in plan[:length]:
            shape = self.shape(x)
            function = self.choice([each for each, ranks in options if len(shape) in ranks])
            self.steps.append([function.__name__, shape])
            self.earlier.append(x := function(self, x, shape))
        self.model.graph.add("Identity", [self.op("AddV2", x, 0.25) if self.flip() else x], name="y")
        self.model.graph.set_interface(list(self.shapes), ["y"])

    def __str__(self):
        return "; ".join([*self._inputs, *(" ".join(map(str, step)) for step in self.steps)])

    def flip(self):
        return self.random() < 0.5

    def converted(self, precision):
        passes.trt.convert(self.model, precision=precision, shapes=self.shapes, require_full=True)
        return self.model

    def input(self, shape, dynamic_axes=()):
        def resized(size):
            return tuple(size if axis in dynamic_axes else each for axis, each in enumerate(shape))

        name, array = f"x{len(self.shapes)}", self._values.normal(0.3, 1, shape).astype(np.float32)
        self.feeds[0][name], self.feeds[1][name] = array, array[tuple(map(slice, resized(1)))].copy()
        self.shapes[name] = [(resized(1), tuple(shape), resized(64))]
        self._inputs.append(f"input {resized(None)}")
        attrs = {"dtype": DType.FLOAT32, "shape": ShapeAttr(resized(None))}
        return self.model.graph.add("Placeholder", attrs=attrs, name=name).output

    def shape(self, x):
        """With 1 for a size that varies, but for the batch."""
        infer_shapes(self.model.graph)
        first, *rest = (size if isinstance(size, int) else None for size in x.shape)
        return [first or self.batch, *(size or 1 for size in rest)]

    def width(self, others):
        return self.choice([size for size in self.sizes if size * others <= _MOST_ELEMENTS] or [8])

    def weights(self, *shape, inputs=1):
        return self._values.normal(0, inputs**-0.5, shape).astype(np.float32)

    def op(self, op, *inputs, **attrs):
        """Notes what the description of a step would otherwise lack."""
        graph, values = self.model.graph, []
        for each in inputs:
            if not isinstance(each, Value):
                array = np.asarray(each)
                tensor = Tensor.of(array.astype({"f": "f4", "i": "i4", "b": "?"}[array.dtype.kind]))
                each = graph.add("Const", attrs={"value": tensor, "dtype": tensor.dtype}).output
            values.append(each)
        known = [value.constant for value in values if value.constant is not None]
        shown = [each.tolist() if each.dtype.kind == "i" else each.shape for each in known]
        self.steps[-1].append(f"{op}{[*shown, *attrs.values()] or ''}")
        return graph.add(op, values, attrs).output


@_step(2, 3, 4, weight=3)
def dense(c, x, shape):
    kernel = c.weights(shape[-1], c.width(math.prod(shape[:-1])), inputs=shape[-1])
    if c.random() < 0.3:
        return c.op("Einsum", x, kernel.T, equation="...a,ba->...b")
    return c.op("MatMul" if len(shape) == 2 else "BatchMatMulV2", x, kernel)


@_step(3, 4, weight=2)
def weights_on_the_left(c, x, shape):
    rows = c.choice([1, c.width(math.prod(shape) // shape[-2])])
    leading = c.choice([[], [1] * (len(shape) - 2), [1, *shape[1:-2]]])
    return c.op("BatchMatMulV2", c.weights(*leading, rows, shape[-2], inputs=shape[-2]), x)


@_step(3)
def attention(c, x, shape):
    _, length, width = shape
    query, key, value = (
        c.op("Einsum", x, c.weights(width, 2, 16, inputs=width), equation="abc,cde->abde") for _ in range(3)
    )
    scores = c.op("Einsum", key, c.op("Mul", query, 0.25), equation="aecd,abcd->acbe")
    mask = (c.weights(length, length) > -0.5) | np.eye(length, dtype=bool)
    if (kind := c.randrange(3)) == 1:
        scores = c.op("AddV2", scores, np.where(mask, 0, -1e4))
    elif kind == 2:
        scores = c.op("SelectV2", mask, scores, -1e9)
    mixed = c.op("Einsum", c.op("Softmax", scores), value, equation="acbe,aecd->abcd")
    return c.op("Einsum", mixed, c.weights(2, 16, width, inputs=8), equation="abcd,cde->abe")


def _window(c, shape):
    size, stride = c.choice([1, 3, 3, 5]), c.choice([1, 1, 2])
    padding = "VALID" if min(shape[1:3]) >= size and c.random() < 0.3 else "SAME"
    return size, {"strides": (1, stride, stride, 1), "padding": padding}


@_step(4, weight=4)
def convolution(c, x, shape):
    size, attrs = _window(c, shape)
    width = min(c.width(math.prod(shape[:-1])), 128)
    return c.op("Conv2D", x, c.weights(size, size, shape[-1], width, inputs=size**2 * shape[-1]), **attrs)


@_step(4, weight=2)
def depthwise(c, x, shape):
    size, attrs = _window(c, shape)
    return c.op("DepthwiseConv2dNative", x, c.weights(size, size, shape[-1], 1, inputs=size**2), **attrs)


@_step(4)
def pool(c, x, shape):
    size, attrs = _window(c, shape)
    return c.op(c.choice(["MaxPool", "AvgPool"]), x, ksize=(1, size, size, 1), **attrs)


@_step(2, 3, 4, weight=4)
def with_a_constant(c, x, shape):
    sizes = c.choice([[], shape[-1:], shape[-1:], [c.choice([1, size]) for size in shape[1:]]])
    operands = [x, c.weights(*sizes, inputs=16) + 1]
    c.shuffle(operands)
    return c.op(c.choice(["Mul", "Mul", "AddV2", "Sub"]), *operands)


@_step(2, 3, 4, weight=3)
def activation(c, x, shape):
    op = c.choice(["Relu", "Relu6", "Tanh", "Sigmoid", "LeakyRelu", "Elu"])
    return c.op("Mul", x, c.op(op, x)) if op == "Sigmoid" else c.op(op, x)


@_step(2, 3, 4, weight=2)
def residual(c, x, shape):
    alike = [each for each in c.earlier[:-1] if c.shape(each) == shape] or [c.op("Tanh", x)]
    return c.op(c.choice(["AddV2", "AddV2", "Mul", "Maximum"]), x, c.choice(alike))


@_step(3, 4, weight=2)
def reduction(c, x, shape):
    axes, op = c.sample(range(1, len(shape)), c.randint(1, len(shape) - 2)), c.choice(["Mean", "Max", "Sum"])
    y = c.op(op, x, axes, keep_dims=(keeps := c.random() < 0.6))
    y = c.op("Mul", y, 1 / math.prod(shape[axis] for axis in axes)) if op == "Sum" else y
    return c.op("Mul", x, c.op("Sigmoid", y)) if keeps and c.random() < 0.6 else y


@_step(2, 3, 4)
def normalization(c, x, shape):
    centred = c.op("Sub", x, c.op("Mean", x, [-1], keep_dims=True))
    variance = c.op("Mean", c.op("Square", centred), [-1], keep_dims=True)
    return c.op("Mul", centred, c.op("Rsqrt", c.op("AddV2", variance, 0.05)))


@_step(3, 4, weight=2)
def transpose(c, x, shape):
    return c.op("Transpose", x, [0, *c.sample(range(1, len(shape)), len(shape) - 1)])


@_step(2, 3, 4, weight=2)
def reshape(c, x, shape):
    if len(shape) == 4:
        merged = c.choice([[shape[1] * shape[2], shape[3]], [shape[1], shape[2] * shape[3]]])
        return c.op("Reshape", x, [-1, *merged]) if max(merged) <= 1024 else c.op("Neg", x)
    parts = math.gcd(shape[-1], c.choice([2, 4, 8]))
    return c.op("Reshape", x, [-1, *shape[1:-1], parts, shape[-1] // parts])


@_step(2, 3, 4)
def part(c, x, shape):
    begin, size, axis = [0] * len(shape), [-1] * len(shape), c.randrange(1, len(shape))
    size[axis] = (shape[axis] + 1) // 2
    begin[axis] = c.choice([0, shape[axis] - size[axis]])
    return c.op("Slice", x, begin, size)


@_step(2, 3, 4)
def joined(c, x, shape):
    axis = c.randrange(1, len(shape))
    if c.random() < 0.3:
        return c.op("Pad", x, [[1, 2] if each == axis else [0, 0] for each in range(len(shape))])
    return c.op("ConcatV2", x, c.op("Tanh", x), axis)


def product(c, x, shape):
    """Of matrices that may be constant, transposed or shared by the batch, with any size 1."""
    columns, kind = c.choice([1, 1, 24, 64]), c.choice(["constant", "shared", "batched", "batched"])
    is_first, flips = c.flip(), c.flip()
    sizes = [shape[-1], columns][:: -1 if flips == is_first else 1]
    if kind == "constant":
        other = c.weights(*c.choice([[], [1, *shape[1:-2]]]), *sizes)
    else:
        other = c.input([*shape[:-2], *sizes], [0] * c.is_dynamic) if kind == "batched" else c.input(sizes)
    if is_first:
        return c.op("BatchMatMulV2", x, other, adj_y=flips)
    return c.op("BatchMatMulV2", other, x, adj_x=flips, adj_y=True)


def upsampling(c, x, shape):
    size, width = c.choice([2, 3, 4]), c.choice([16, 49])
    batch = c.op("Slice", c.op("Shape", x), [0], [1])
    sizes = c.op("ConcatV2", batch, [shape[1] * 2, shape[2] * 2, width], 0)
    kernel = c.weights(size, size, width, shape[-1], inputs=shape[-1])
    return c.op("Conv2DBackpropInput", sizes, kernel, x, strides=(1, 2, 2, 1), padding="SAME")


def softmax(c, x, shape):
    return c.op("Mul", c.op("Softmax", x), float(shape[-1]))


def across(c, x, shape):
    x = c.op("Transpose", x, [0, *range(2, len(shape)), 1])
    return c.choice([softmax, normalization])(c, x, c.shape(x))


def bias(c, x, shape):
    return c.op("AddV2", x, c.weights(shape[-1]))


def with_a_scalar(c, x, shape):
    return c.op(c.choice(["AddV2", "AddV2", "Mul", "Mul", "Sub", "Maximum", "Minimum"]), x, 0.75)


def clipped(c, x, shape):
    return c.op(c.choice(["Relu", "Relu6"]), x)


def _any_of(*functions):
    return [(function, range(5)) for function in functions]


def _anything(c, sides=(7, 14, 16, 28)):
    side = c.choice(sides)
    shape = [c.batch, *c.choice([[], [side * 4], [side * 4], [side, side], [side, side]])]
    return c.input([*shape, c.width(math.prod(shape))], [0] * c.is_dynamic), [_steps] * c.randint(3, 8)


def _with_sizes_of_one(c):
    c.sizes = (1, 1, 2, 3, 16, 64)
    return _anything(c, (1, 2, 8))


def _products(c):
    shape = [c.batch, *c.choice([[], [], [4]]), c.choice([1, 1, 16]), c.choice([1, 32, 32, 49])]
    x = c.input(shape, [0] * c.is_dynamic + [len(shape) - 2] * c.flip())
    ending = _any_of(with_a_scalar, with_a_scalar, with_a_constant, bias, activation)
    return x, [_any_of(product), *[ending] * c.randint(1, 2)]


def _epilogues(c):
    """What TensorRT folds into the kernel of a convolution or a dense layer, in any order."""
    c.is_dynamic, side = c.flip(), c.choice([1, 7, 14, 14])
    x = c.input([c.batch, side, side, c.choice([3, 16, 64])], [0] * c.is_dynamic)
    first = _any_of(convolution, convolution, upsampling, depthwise, dense)
    ending = _any_of(with_a_scalar, with_a_scalar, with_a_constant, bias, bias, residual, clipped)
    middle = [_any_of(bias)] * c.flip() + [_any_of(clipped, clipped, activation)]
    return x, [first, *middle, *[ending] * c.randint(1, 2)]


def _reductions(c):
    """Along one axis and then another, which TensorRT makes one kernel."""
    rows = c.choice([[8], [8], [3], [49], [8, 8]])
    x = c.input([c.batch, *rows, c.choice([*range(2, 8), *range(2, 10), 21, 64])], [0] * c.is_dynamic)
    middle = [_any_of(with_a_constant)] * c.flip()
    return x, [
        _any_of(normalization, softmax, softmax, with_a_constant),
        *middle,
        _any_of(*[reduction] * 5, across),
    ]


def _tiny_images(c):
    c.sizes, sides = (3, 16, 64), [c.randint(1, 3), c.randint(1, 3)]
    x = c.input([c.batch, *sides, c.choice(c.sizes)], [0] * c.is_dynamic)
    windows = _any_of(convolution, convolution, convolution, depthwise, pool)
    return x, [*[windows] * c.flip(), *[_any_of(joined)] * c.flip(), windows]


_FAMILIES = (_anything, _with_sizes_of_one, _products, _epilogues, _reductions, _tiny_images)
FIRST_SEEDS = range(0, 1000 * len(_FAMILIES), 1000)
