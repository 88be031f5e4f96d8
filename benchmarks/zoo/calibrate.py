"""Give an untrained Keras model weights that behave like trained ones.

With Keras's initial weights a deep model's output hardly depends on its input, so a wrong
conversion would pass. With batch statistics alone it is chaotic, so a right one would fail.
Here activations keep a deviation near one, residual branches are small, and most units are active.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from keras import layers
from numpy.typing import NDArray

from benchmarks.zoo.catalog import Spec
from benchmarks.zoo.recipes import Recipe

_BRANCH_GAIN = 0.3
_LINEAR = (layers.Conv2D, layers.Conv2DTranspose, layers.Dense, layers.DepthwiseConv2D, layers.EinsumDense)


@contextmanager
def _intercepted(model: Any, hook: Callable[[Any, Any], Any]) -> Iterator[None]:
    """Pass the input of each linear or batch norm layer through `hook(layer, input)`."""

    def call(layer: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return type(layer).call(layer, hook(layer, inputs), *args, **kwargs)

    kinds = (*_LINEAR, layers.SeparableConv2D, layers.BatchNormalization)
    hooked = [x for x in model._flatten_layers() if isinstance(x, kinds)]
    for layer in hooked:
        vars(layer)["call"] = partial(call, layer)
    try:
        yield
    finally:
        for layer in hooked:
            del vars(layer)["call"]


def _coarse(values: Any) -> NDArray[np.float32]:
    """Measurements kept to 8 bits seldom depend on the CPU that made them."""
    return np.asarray(values, np.float32).astype(ml_dtypes.bfloat16).astype(np.float32)


def _fan_in(layer: Any) -> int:
    shape: tuple[int, ...] = tuple(layer.kernel.shape)
    if isinstance(layer, layers.DepthwiseConv2D):
        return math.prod(shape[:2])
    if isinstance(layer, layers.Conv2DTranspose):
        return math.prod(shape[:2]) * shape[3] // int(math.prod(layer.strides))
    if isinstance(layer, layers.EinsumDense):
        return math.prod(shape) // math.prod(layer.bias.shape)
    return math.prod(shape[:-1])


def calibrate(model: Any, spec: Spec) -> None:
    """Assign every weight."""
    seeds = itertools.count(spec.seed << 16)

    def fill(weight: Any, deviation: float, mean: float = 0.0) -> None:
        gain = _BRANCH_GAIN if spec.branch_ends and re.search(spec.branch_ends, weight.path) else 1.0
        weight.assign(
            Recipe(next(seeds), tuple(weight.shape), float(_coarse(deviation * gain)), mean * gain).make()
        )

    def fit(layer: Any, inputs: Any) -> Any:
        values = np.asarray(inputs).reshape(-1, inputs.shape[-1])
        if isinstance(layer, layers.BatchNormalization):
            variance = values.var(0)
            layer.moving_mean.assign(_coarse(values.mean(0)))
            # A channel that happens to be quiet must not have its rounding errors amplified.
            layer.moving_variance.assign(_coarse((variance + variance.mean()) / 2))
        elif isinstance(layer, layers.SeparableConv2D):
            spread = math.prod(layer.kernel_size) * np.square(values).mean()
            fill(layer.depthwise_kernel, 1 / math.sqrt(spread))
            fill(layer.pointwise_kernel, values.shape[-1] ** -0.5)
        else:
            fill(layer.kernel, 1 / math.sqrt(_fan_in(layer) * np.square(values).mean()))
        return inputs

    for layer in model._flatten_layers():
        for weight in layer._trainable_variables:
            if weight.name == "beta" and isinstance(layer, layers.BatchNormalization):
                fill(weight, 0.2, 0.0 if "project" in layer.name else 0.8)
            elif weight.name in ("beta", "bias"):
                fill(weight, 0.1)
            elif len(weight.shape) == 1:
                fill(weight, 0.1, 1.0)
            elif not isinstance(layer, _LINEAR):
                fill(weight, 1.0 if weight.name == "embeddings" else weight.shape[0] ** -0.5)
    shape = spec.shapes[-1]
    with _intercepted(model, fit):
        model(spec.draw(spec.seed + len(spec.shapes), (6 if len(shape) == 4 else 1, *shape[1:])))


def run_rounded(model: Any, inputs: NDArray[Any]) -> NDArray[np.float32]:
    """The output with operands rounded to 11 bits, as TF32 and FP16 do. Leaves the kernels rounded."""

    def half(values: Any) -> NDArray[np.float32]:
        bits = np.asarray(values).view(np.uint32)
        return ((bits + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)

    def round_operands(layer: Any, inputs: Any) -> Any:
        if isinstance(layer, _LINEAR):
            layer.kernel.assign(half(layer.kernel))
            return half(inputs)
        return inputs

    with _intercepted(model, round_operands):
        return np.asarray(model(inputs))
