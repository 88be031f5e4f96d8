"""A graph that is being drawn, and the motifs that grow it.

Every unknown size of an operand is the batch size, so equal static shapes are equal at run time.
"""

from __future__ import annotations

import contextlib
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from bindings import tensorflow
from passes.ir import Array

tf = tensorflow.library()

_T = TypeVar("_T")
# A tf.Tensor.
Operand: TypeAlias = Any
Dims: TypeAlias = list[int | None]

_MAX_DEPTH = 2
_MAX_ELEMENTS = 2_000
_SPECIAL_FLOATS = [0.0, -0.0, -0.0, np.inf, -np.inf, np.nan, 6e4, -1e-4]


@dataclass(frozen=True)
class Motif:
    """A few ops that are often found together."""

    build: Callable[[Draft, Operand], Operand | Sequence[Operand]]
    ops: tuple[str, ...]
    needs_floats: bool = False
    # Whether a pass may change its rounding, and whether it turns a change of rounding into a large one.
    rounds: bool = False
    amplifies: bool = False
    nests: bool = False
    # Whether it can raise an error, and whether one run leaves state for the next.
    checks: bool = False
    keeps_state: bool = False


MOTIFS: list[Motif] = []
# The traits of a motif that has weights.
LAYER = {"needs_floats": True, "rounds": True}


def motif(ops: str, **traits: bool) -> Callable[[_T], _T]:
    """Register a function of a draft and an operand as a motif that makes some of `ops`."""

    def register(build: Any) -> Any:
        MOTIFS.append(Motif(build, tuple(ops.split()), **traits))
        return build

    return register


def dims_of(x: Operand) -> Dims:
    return list(x.shape.as_list())


class Draft:
    """Use it inside the graph's `as_default()`."""

    def __init__(self, seed: int, motifs: Sequence[Motif], dtype: str, special_values: bool) -> None:
        self.reseed(seed)
        self.graph = tf.compat.v1.get_default_graph()
        self.dtype = tf.as_dtype(dtype)
        self.special_values = special_values
        self.motifs = [each for each in motifs if self.dtype.is_floating or not each.needs_floats]
        self.operands: list[Operand] = []
        self.placeholders: list[Operand] = []
        self.variables: dict[str, Array] = {}
        self.depth = 0
        self.is_in_loop = False

    def reseed(self, *seeds: int) -> None:
        """Each motif has a seed of its own, so that Hypothesis can shrink a graph by dropping motifs."""
        self._random = np.random.default_rng(seeds)
        self._choices = random.Random(self._random.bytes(8))

    def choice(self, choices: Sequence[_T]) -> _T:
        return choices[self.integer(0, len(choices) - 1)]

    def integer(self, low: int, high: int) -> int:
        return self._choices.randint(low, high)

    def chance(self) -> bool:
        return self.integer(0, 1) == 1

    def permutation(self, count: int) -> list[int]:
        return self._choices.sample(range(count), count)

    def array(self, shape: Sequence[int], dtype: Any = None) -> Array:
        """Small multiples of a quarter, whose sums and products are exact; perhaps with special values."""
        dtype = dtype or self.dtype
        whole = np.asarray(self._random.integers(-8, 9, shape))
        if dtype.is_bool:
            return np.asarray(whole > 0)
        values = np.asarray(whole / 4 if dtype.is_floating else whole).astype(dtype.as_numpy_dtype)
        if self.special_values and self._random.random() < 0.75:
            special = _SPECIAL_FLOATS if dtype.is_floating else [0, dtype.max, dtype.min + 1]
            chosen = self._random.choice(np.array(special, values.dtype), shape)
            values = np.where(self._random.random(shape) < 0.4, chosen, values)
        return values

    def constant_for(self, x: Operand, fill: float | None = None) -> Operand:
        """A constant that broadcasts with `x`; often one that some op treats as neutral."""
        dims = [size or 1 for size in dims_of(x)]
        wider = [2 if size == 1 else size or 1 for size in dims_of(x)]
        shape = self.choice([[], dims[-1:], dims, [1] * len(dims), [1, *dims[-3:]], wider])
        fill = self.choice([1, 0, -1, 2, None, None]) if fill is None else fill
        return tf.constant(self.array(shape, x.dtype) if fill is None else fill, x.dtype, shape)

    def placeholder(self, dims: Dims, dtype: Any = None) -> Operand:
        with self.outermost():
            name = f"input{len(self.placeholders)}"
            self.placeholders.append(tf.compat.v1.placeholder(dtype or self.dtype, dims, name))
        return self.placeholders[-1]

    def variable(self, shape: object) -> Operand:
        """The handle of a new resource variable."""
        with self.outermost():
            name = self.graph.unique_name("variable")
            return tf.raw_ops.VarHandleOp(dtype=self.dtype, shape=shape, shared_name=name, name=f"{name}/")

    def read(self, handle: Operand, shape: object) -> Operand:
        value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=self.dtype)
        value.set_shape(shape)
        return value

    def stored(self, value: Array) -> Operand:
        """A variable from the checkpoint. Grappler takes it for a constant only once it is frozen."""
        handle = self.variable(value.shape)
        self.variables[handle.op.name] = value
        return self.read(handle, value.shape)

    def weights(self, *shape: int, fill: float | None = None) -> Operand:
        """A constant or a stored variable."""
        value = self.array(shape) / 2 if fill is None else np.full(shape, fill)
        return self.choice([tf.constant, self.stored])(np.asarray(value, self.dtype.as_numpy_dtype))

    def image(self, x: Operand) -> Operand:
        """`x` if it is an image of known size, at least 3 by 3, else a new input."""
        fits = x.shape.rank == 4 and None not in dims_of(x)[1:] and min(x.shape[1:3]) >= 3
        return x if fits else self.new_input(4, smallest=3)

    def new_input(self, rank: int, smallest: int = 1) -> Operand:
        dims: Dims = [self.integer(smallest, smallest + 3) for _ in range(rank)]
        return self.placeholder([None, *dims[1:]] if rank and self.chance() else dims)

    def partner(self, x: Operand) -> Operand:
        """An operand of the same shape and type: perhaps `x` itself, perhaps a new input."""
        alike = [y for y in self.operands if y.dtype == x.dtype and dims_of(y) == dims_of(x)]
        chosen = self.choice([*alike, x, None])
        return self.placeholder(dims_of(x), x.dtype) if chosen is None else chosen

    def ranked(self, x: Operand, low: int, high: int = 4) -> Operand:
        """`x` if its rank is within the bounds and its last size is known, else a new input."""
        fits = low <= x.shape.rank <= high and (x.shape.rank == 0 or dims_of(x)[-1] is not None)
        return x if fits else self.new_input(self.integer(max(low, 2), max(high, 2)))

    def known_axis(self, x: Operand) -> int:
        """An axis whose size is known, of an operand that came through `ranked`."""
        return self.choice([axis for axis, size in enumerate(dims_of(x)) if size is not None])

    def grow(self, x: Operand, chosen: Motif | None = None) -> list[Operand]:
        """Apply a motif to `x`. Returns its results; those that are fit to build on become operands."""
        allowed = [each for each in self.motifs if not each.nests or self.depth < _MAX_DEPTH]
        if chosen is None and not allowed:
            return [x]
        results = tf.nest.flatten((chosen or self.choice(allowed)).build(self, x))
        self.operands += [y for y in results if self._is_fit(y)]
        return list(results)

    def body(self, x: Operand, is_loop: bool = False) -> Operand:
        """What a branch, a loop or a function does to `x`. It keeps the shape, and may capture operands."""
        saved = self.operands, self.depth, self.is_in_loop
        self.operands, self.depth = [*self.operands], self.depth + 1
        self.is_in_loop |= is_loop
        for _ in range(self.integer(1, 2)):
            y = self.grow(x)[0]
            x = y if self._is_fit(y) and dims_of(y) == dims_of(x) else x + 1
        self.operands, self.depth, self.is_in_loop = saved
        return x

    @contextlib.contextmanager
    def outermost(self) -> Iterator[None]:
        """Outside every function, branch and loop."""
        with self.graph.as_default(), tf.control_dependencies(None), self.graph.name_scope(""):
            yield

    def _is_fit(self, y: Operand) -> bool:
        if y.dtype != self.dtype or y.shape.rank is None or y.shape.rank > 4:
            return False
        return 0 < math.prod(size if size is not None else 3 for size in dims_of(y)) <= _MAX_ELEMENTS
