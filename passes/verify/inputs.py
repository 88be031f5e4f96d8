"""Seeded inputs that suit a model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from passes.ir import Array, DType, GraphpassError, Model, ShapeAttr, Value
from passes.ops import infer_shapes
from passes.verify.indices import index_bound
from passes.verify.subject import Trial

_MAX_ELEMENTS = 2**28
_IMAGES = (None, None, None, 3)
# Digits parse as numbers, and are as good as any word for a hash or a table.
_WORDS = np.array([str(digit).encode() for digit in range(10)], object)


class _Variation(NamedTuple):
    """What an unknown first size, any other unknown size and an unknown rank become."""

    batch: int
    size: int
    rank: int
    # Logarithms and roots need positive inputs, or every output is NaN.
    is_positive: bool


_USUAL = (_Variation(1, 32, 2, False), _Variation(3, 64, 1, True), _Variation(2, 5, 4, False))
_LAST_RESORTS = (_Variation(1, 1, 0, True), _Variation(2, 2, 3, True), _Variation(1, 224, 4, True))


def seeded_trials(
    model: Model,
    signature: str,
    *,
    feeds: Mapping[str, Array] = {},
    shapes: Mapping[str, Sequence[tuple[int | None, ...]]] = {},
    seed: int = 0,
) -> Iterator[list[Trial]]:
    """Trials that vary the unknown sizes, then others for when the model accepts none of those.

    By input key, `feeds` are used as they are, and `shapes` lists the shapes to try, perhaps partly unknown.
    """
    infer_shapes(model.graph)
    inputs = {key: model.graph.value(name) for key, name in model.signatures[signature].inputs.items()}
    given = {key: array for key, array in feeds.items() if key in inputs}
    if len(given) == len(inputs):
        yield [Trial(signature, given)]
        return
    bounds = {key: index_bound(value) for key, value in inputs.items() if key not in given}
    # Inputs that are made up must agree with the batch size of those that are given.
    batches = [
        len(array) for key, array in given.items() if array.ndim and _dims(inputs[key], 1)[:1] == (None,)
    ]
    count = max([len(_USUAL), *map(len, shapes.values())])
    random = np.random.default_rng(seed)

    def trial(index: int, variation: _Variation) -> Trial:
        dims = {key: _dims(inputs[key], variation.rank) for key in bounds}
        fixed: list[int | None] = list(batches)
        for key in shapes.keys() & bounds.keys():
            chosen = shapes[key][index % len(shapes[key])]
            fixed += chosen[:1] if dims[key][:1] == (None,) else ()
            is_same_rank = len(chosen) == len(dims[key])
            dims[key] = (
                tuple(a if a is not None else b for a, b in zip(chosen, dims[key]))
                if is_same_rank
                else chosen
            )
        batch = min(filter(None, fixed), default=variation.batch)
        made = {}
        for key, bound in bounds.items():
            shape = [
                (variation.size if axis else batch) if n is None else n for axis, n in enumerate(dims[key])
            ]
            made[key] = _array(inputs[key], tuple(shape), bound, variation, random)
        return Trial(signature, {**given, **made})

    yield [trial(index, _USUAL[index % len(_USUAL)]) for index in range(count)]
    yield [trial(index, variation) for index, variation in enumerate(_LAST_RESORTS)]


def _dims(value: Value, rank: int) -> tuple[int | None, ...]:
    dims = ShapeAttr.of(value.shape).dims
    # Inference does not trust this hint, but TensorFlow refuses a feed that goes against it.
    hints = value.node.attrs.get("_output_shapes")
    if dims is None and isinstance(hints, tuple) and len(hints) > value.index:
        dims = getattr(hints[value.index], "dims", None)
    if dims is not None:
        return dims
    return _IMAGES if rank == len(_IMAGES) else (None,) * rank


def _array(
    value: Value,
    shape: tuple[int, ...],
    bound: int | None,
    variation: _Variation,
    random: np.random.Generator,
) -> Array:
    dtype = value.dtype
    if not dtype.has_numpy or math.prod(shape) > _MAX_ELEMENTS:
        raise GraphpassError(f"cannot make up a value for {value.name}, a {dtype} of shape {list(shape)}")
    if dtype is DType.STRING:
        return _WORDS[random.integers(0, len(_WORDS), math.prod(shape))].reshape(shape)
    values: Array | bool
    if dtype is DType.BOOL:
        values = random.random(shape) < 0.5 if shape else variation.is_positive
    elif bound is not None or dtype.numpy.kind in "iu":
        low, high = (
            (0, bound) if bound else (0, 256) if dtype is DType.UINT8 else (int(variation.is_positive), 3)
        )
        values = random.integers(low, high, shape)
    elif dtype.is_complex:
        values = random.standard_normal(shape) + 1j * random.standard_normal(shape)
    else:
        values = random.uniform(0.1, 1.0, shape) if variation.is_positive else random.standard_normal(shape)
    return np.asarray(values).astype(dtype.numpy)
