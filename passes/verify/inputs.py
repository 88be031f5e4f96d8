"""Seeded inputs that suit a model."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from passes.ir import Array, DType, GraphpassError, Model, ShapeAttr, Value
from passes.ir.copying import copy_model
from passes.ir.shape import element_count
from passes.manager import Pipeline
from passes.ops import infer_shapes
from passes.verify.encoded import encoded
from passes.verify.roles import Dims, Role, role_of
from passes.verify.subject import Trial

Shapes = dict[str, tuple[int, ...]]

_MAX_ELEMENTS = 2**28
# What an unknown size grows to until every window fits, while an input has no more elements than this.
_LONGER = (8, 16, 32, 64, 128, 224, 256, 512, 1024, 4096, 16_000, 48_000, 160_000)
_MAX_GROWN_ELEMENTS = 2**24
_AMPLE = 2**18
_IMAGES = (None, None, None, 3)
# Digits parse as numbers, and are as good as any word for a hash or a table.
_WORDS = np.array([str(digit).encode() for digit in range(10)], object)


class _Variation(NamedTuple):
    """What an unknown first size, any other unknown size and an unknown rank become."""

    batch: int
    size: int
    rank: int
    # For the logs and roots that the search for an input's role misses.
    is_positive: bool


_USUAL = (_Variation(1, 32, 2, False), _Variation(3, 64, 1, True), _Variation(2, 5, 4, False))
_LAST_RESORTS = (_Variation(1, 1, 0, True), _Variation(2, 2, 3, True), _Variation(1, 224, 4, True))


def seeded_trials(
    model: Model,
    signature: str,
    *,
    feeds: Mapping[str, Array] = {},
    shapes: Mapping[str, Sequence[Dims]] = {},
    seed: int = 0,
) -> Iterator[list[Trial]]:
    """Trials that vary the unknown sizes, then others for when the model accepts none of those.

    By input key, `feeds` are used as they are, and `shapes` lists the shapes to try, perhaps partly unknown.
    """
    tensors = model.signatures[signature].inputs
    given = {key: array for key, array in feeds.items() if key in tensors}
    if len(given) == len(tensors):
        yield [Trial(signature, given)]
        return
    graph = inlined(model).graph
    infer_shapes(graph)
    inputs = {key: graph.value(name) for key, name in tensors.items()}
    declared = {key: _declared_dims(value) for key, value in inputs.items()}
    roles = {key: role_of(value, key) for key, value in inputs.items() if key not in given}
    random = np.random.default_rng(seed)

    def trial(index: int, variation: _Variation) -> Trial:
        chosen = {key: each[index % len(each)] for key, each in shapes.items() if key in roles}
        chosen |= {key: array.shape for key, array in given.items()}
        dims = {key: _dims(chosen.get(key), declared[key], roles.get(key), variation) for key in inputs}
        # Sizes that the model leaves open and the user fixes for one input hold for the others too.
        shared: dict[tuple[int, int], int] = {}
        for key, sizes in chosen.items():
            for axis, size in enumerate(sizes):
                if size and ((own := declared[key]) is None or own[axis : axis + 1] == (None,)):
                    shared.setdefault(_axis_key(axis, sizes), size)
        shared.setdefault(_axis_key(0, ()), variation.batch)
        for key, each in dims.items():
            dims[key] = tuple(shared.get(_axis_key(a, each)) if n is None else n for a, n in enumerate(each))
        full = _fitting_shapes(inputs, dims, variation.size)
        made = {key: _array(inputs[key], full[key], role, variation, random) for key, role in roles.items()}
        return Trial(signature, {**given, **made})

    count = max([len(_USUAL), *map(len, shapes.values())])
    yield [trial(index, _USUAL[index % len(_USUAL)]) for index in range(count)]
    yield [trial(index, variation) for index, variation in enumerate(_LAST_RESORTS)]


def checked_feeds(model: Model, signature: str, feeds: Mapping[str, object]) -> dict[str, Array]:
    """Arrays of the inputs' types, by key. A feed may also go by the name of its tensor."""
    tensors = model.signatures[signature].inputs
    keys = {name: key for key, tensor in tensors.items() for name in (tensor, tensor.removesuffix(":0"))}
    keyed = {name if name in tensors else keys.get(name, name): value for name, value in feeds.items()}
    return {key: np.asarray(x, model.input(key, signature=signature).dtype.numpy) for key, x in keyed.items()}


def _axis_key(axis: int, dims: Dims) -> tuple[int, int]:
    """All inputs share the batch, and those of one rank the other axes."""
    return axis, len(dims) if axis else 0


def inlined(model: Model) -> Model:
    """A copy to analyze, with as few calls as can be."""
    copy = copy_model(model)
    if copy.functions:
        with contextlib.suppress(GraphpassError):
            Pipeline.parse("freeze-variables").run(copy)
            # Or a SavedModel's signatures would stay calls.
            copy.endpoints = {}
            Pipeline.parse("inline{force=true},prune,remove-identities").run(copy)
    return copy


def _declared_dims(value: Value) -> Dims | None:
    dims = ShapeAttr.of(value.shape).dims
    # Inference does not trust this hint, but TensorFlow refuses a feed that goes against it.
    hints = value.node.attrs.get("_output_shapes")
    if dims is None and isinstance(hints, tuple) and len(hints) > value.index:
        dims = getattr(hints[value.index], "dims", None)
    return dims


def _dims(chosen: Dims | None, declared: Dims | None, role: Role | None, variation: _Variation) -> Dims:
    """Each size comes from the first to know it: the user, the placeholder, or the input's readers."""
    needed = None if role is None else role.dims
    guess = _IMAGES if variation.rank == len(_IMAGES) else (None,) * variation.rank
    dims = next(each for each in (chosen, declared, needed, guess) if each is not None)
    # Readers broadcast from the last axis.
    for known in filter(None, (declared, needed)):
        aligned = ((None,) * len(dims) + known)[len(known) :]
        dims = tuple(other if size is None else size for size, other in zip(dims, aligned))
    return dims


def _fitting_shapes(inputs: Mapping[str, Value], dims: Mapping[str, Dims], least: int) -> Shapes:
    """With one size on every unknown axis: the first, from `least` up, at which every window fits."""

    def filled(size: int) -> Shapes:
        return {key: tuple(size if n is None else n for n in each) for key, each in dims.items()}

    if any(None in each for each in dims.values()):
        wanted = _nonempty_values(inputs, filled(_AMPLE))
        for shapes in map(filled, [least, *(size for size in _LONGER if size > least)]):
            if max(map(math.prod, shapes.values())) > _MAX_GROWN_ELEMENTS:
                break
            if wanted <= _nonempty_values(inputs, shapes):
                return shapes
    return filled(least)


def _nonempty_values(inputs: Mapping[str, Value], shapes: Shapes) -> set[Value]:
    """The floats that inference finds to have elements, once the placeholders are given these shapes."""
    for key, value in inputs.items():
        if value.node.op == "Placeholder":
            value.node.set_attr("shape", ShapeAttr.of(shapes[key]))
    infer_shapes(graph := value.node.graph)
    return {y for node in graph for y in node.outputs if y.dtype.is_floating and element_count(y.shape)}


def _array(
    value: Value, shape: tuple[int, ...], role: Role, variation: _Variation, random: np.random.Generator
) -> Array:
    dtype = value.dtype
    if not dtype.has_numpy or math.prod(shape) > _MAX_ELEMENTS:
        raise GraphpassError(f"cannot make up a value for {value.name}, a {dtype} of shape {list(shape)}")
    if role.decoders:
        return np.array([encoded(role.decoders, random) for _ in range(math.prod(shape))], object).reshape(
            shape
        )
    if dtype is DType.STRING:
        return _WORDS[random.integers(0, len(_WORDS), math.prod(shape))].reshape(shape)
    values: Array | float
    if role.is_mask and shape:
        # As after padding: each row starts with ones, and is at least half full.
        lengths = random.integers((shape[-1] + 1) // 2, shape[-1] + 1, (*shape[:-1], 1))
        values = np.arange(shape[-1]) < lengths
    elif dtype is DType.BOOL:
        values = random.random(shape) < 0.5 if shape else variation.is_positive
    elif role.no_dropout is not None:
        values = np.full(shape, role.no_dropout)
    elif role.index_bound is not None:
        values = random.integers(0, role.index_bound, shape)
    elif dtype.numpy.kind in "iu":
        least = int(role.is_nonzero or role.domain is not None or variation.is_positive)
        values = random.integers(least, 256 if dtype is DType.UINT8 else 3, shape)
    elif dtype.is_complex:
        values = random.standard_normal(shape) + 1j * random.standard_normal(shape)
    elif role.domain is not None or variation.is_positive:
        values = random.uniform(*role.domain or (0.1, 1.0), shape)
    else:
        values = random.standard_normal(shape)
    return np.asarray(values).astype(dtype.numpy)
