"""Choosing a range for each size of a model's inputs that nobody has named.

TensorRT wants the smallest, the usual and the largest shapes each to be ones that the model accepts. So every
choice is tried in shape inference, which also finds the model's own bounds, such as a table of positions.
"""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from passes.ir import Dim, Model, Shape, Value
from passes.trt.engines.equal_sizes import equal_sizes
from passes.trt.engines.shape_ranges import DEFAULT_BATCH, GivenRange
from passes.trt.engines.tracing import Trace, trace

_USUAL_LENGTH, _USUAL_SIDE = 128, 256
# The largest size is this many times the usual one, unless the model has a bound below `_PROBE` times it.
_HEADROOM, _PROBE = 4, 64
# Tried, after the sizes that the rejecting node names, if the model rejects the usual size.
_COMMON_SIZES = (224, 512, 64, 32, 16, 16000, 3, 1)
# A plan reserves memory for its largest shapes. In elements of the largest tensor: as far as a default range
# may go, and as far as a bound of the model may.
_DEFAULT_BUDGET, _BUDGET = 2**27, 2**30
_MAX_TRIALS = 200

# One unknown stands for all the sizes that are equal. Every batch is the same one.
_BATCH = 0
# The size of each unknown, or the two unknowns whose sum it is: a mask covers the past and the new tokens.
Choice: TypeAlias = dict[Dim, int | tuple[Dim, Dim]]


@dataclass
class InputRanges:
    # The smallest, the usual and the largest shape of every input of known rank.
    points: list[dict[Value, Shape]]
    # The usual shapes, with only the sizes that the user gave or that must equal those.
    given: dict[Value, Shape]
    # The sizes above which the model fails.
    limits: dict[Dim, int] = field(default_factory=dict)


def input_ranges(model: Model, given: Mapping[Value, GivenRange]) -> InputRanges:
    return _Search(model, given).ranges()


class _Search:
    def __init__(self, model: Model, given: Mapping[Value, GivenRange]) -> None:
        self._model, self._trials = model, 0
        inputs = [model.graph.value(name) for name in model.graph.inputs]
        self._shapes = {value: value.shape for value in inputs if value.shape is not None}
        # For each unknown size of an input: its range if that is given, and otherwise its unknown.
        self._given: dict[Dim, tuple[int, ...]] = {}
        self._unknowns: dict[Dim, Dim] = {}
        self._usual: Choice = {}
        for value, shapes in given.items():
            own = self._shapes.setdefault(value, tuple(map(value.own_size, range(len(shapes[0])))))
            for size, sizes in zip(own, zip(*shapes)):
                if None not in sizes and not isinstance(size, int):
                    self._given[size] = sizes
        self._find_unknowns()

    def _find_unknowns(self) -> None:
        sizes = [
            (size, axis, len(shape))
            for shape in self._shapes.values()
            for axis, size in enumerate(shape)
            if not isinstance(size, int) and size not in self._given
        ]
        needs_equality = bool(sizes) and (bool(self._given) or any(axis for _, axis, _ in sizes))
        find = equal_sizes(self._model).find if needs_equality else lambda size: size
        shared = {find(size): each for size, each in self._given.items()}
        batches = {find(size) for size, axis, _ in sizes if axis == 0}
        for size, _, rank in sizes:
            if find(size) in shared:
                self._given[size] = shared[find(size)]
            elif find(size) in batches:
                self._unknowns[size], self._usual[_BATCH] = _BATCH, DEFAULT_BATCH[1]
            else:
                self._unknowns[size] = find(size)
                self._usual.setdefault(find(size), _USUAL_SIDE if rank == 4 else _USUAL_LENGTH)

    def ranges(self) -> InputRanges:
        usual = self._accepted_usual()
        if usual is None:
            # Inference may be wrong about the model, so TensorRT has the last word.
            usual = self._usual
            low, high, limits = _scaled(usual, 0), _scaled(usual, _HEADROOM), dict[Dim, int]()
        else:
            low, (high, limits) = self._smallest(usual), self._largest(usual)
        points = [self._at(choice, point) for point, choice in enumerate((low, usual, high))]
        bounded = {size: limits[unknown] for size, unknown in self._unknowns.items() if unknown in limits}
        return InputRanges(points, self._at({}, 1), bounded)

    def _at(self, choice: Choice, point: int) -> dict[Value, Shape]:
        def chosen(size: Dim) -> Dim:
            if size in self._given:
                return self._given[size][point]
            if isinstance(size, int) or self._unknowns[size] not in choice:
                return size
            return _size(choice, self._unknowns[size])

        return {value: tuple(map(chosen, shape)) for value, shape in self._shapes.items()}

    def _try(self, choice: Choice, point: int = 1) -> Trace:
        self._trials += 1
        return trace(self._model, self._at(choice, point))

    def _first_accepted(self, choices: Iterable[Choice], point: int) -> Choice | None:
        affordable = itertools.takewhile(lambda _: self._trials < _MAX_TRIALS, choices)
        return next((choice for choice in affordable if self._try(choice, point).failure is None), None)

    def _accepted_usual(self) -> Choice | None:
        """Changes whatever gets inference furthest, until nothing fails."""
        if not self._usual:
            return None
        choice, result = self._usual, self._try(self._usual)
        while result.failure is not None:
            best = choice, result
            for candidate in _changes(choice, result.hints):
                if self._trials >= _MAX_TRIALS:
                    return None
                if (tried := self._try(candidate)).progress > best[1].progress:
                    best = candidate, tried
                if tried.failure is None:
                    break
            if best[1] is result:
                return None
            choice, result = best
        return choice

    def _smallest(self, usual: Choice) -> Choice:
        if (low := self._first_accepted([_scaled(usual, 0)], 0)) is not None:
            return low
        low = usual
        for unknown, size in _free(usual).items():
            powers = (2**power for power in range((size - 1).bit_length()))
            low = self._first_accepted((low | {unknown: each} for each in powers), 0) or low
        return low

    def _bound(self, choice: Choice, unknowns: Sequence[Dim], usual: int) -> int | None:
        """The largest size that the model accepts for all of these at once, if it has a bound."""

        def attempt(size: int) -> Trace:
            return self._try(choice | dict.fromkeys(unknowns, size))

        sizes = range(usual, usual * _PROBE)
        hints = [hint for hint in attempt(sizes.stop).hints if hint in sizes]
        if (
            accepted := self._first_accepted((choice | dict.fromkeys(unknowns, x) for x in hints), 1)
        ) is None:
            return None
        size = _size(accepted, unknowns[0])
        if attempt(size + 1).failure is not None:
            return size
        # The node that names the size lies behind a stride.
        above = range(size + 1, sizes.stop)
        return size + bisect.bisect(above, False, key=lambda each: attempt(each).failure is not None)

    def _largest(self, usual: Choice) -> tuple[Choice, dict[Dim, int]]:
        free = _free(usual)
        lengths = {unknown: size for unknown, size in free.items() if unknown != _BATCH}
        limits: dict[Dim, int] = {}
        # Equal sizes move together, since some equalities go unseen.
        for size in dict.fromkeys(lengths.values()):
            alike = [unknown for unknown in lengths if lengths[unknown] == size]
            if (shared := self._bound(usual, alike, size)) is not None:
                bounded = usual | dict.fromkeys(alike, shared)
                own = {
                    each: self._bound(bounded, [each], size) if len(alike) > 1 else shared for each in alike
                }
                limits |= {unknown: bound for unknown, bound in own.items() if bound is not None}
        high = _scaled(usual, _HEADROOM) | limits
        while growing := {unknown: size for unknown, size in _free(high).items() if size > free[unknown]}:
            result = self._try(high, 2)
            if result.failure is None and result.largest <= _BUDGET:
                growing = {unknown: size for unknown, size in growing.items() if unknown not in limits}
                if not growing or not lengths or result.largest <= _DEFAULT_BUDGET:
                    break
            if _BATCH in growing and (result.failure is None or len(growing) == 1):
                growing = {_BATCH: growing[_BATCH]}
            unknown = max(growing, key=growing.__getitem__)
            high[unknown] = max(growing[unknown] // 2, free[unknown])
        return high, {each: size for each, size in limits.items() if not self._is_exact(usual, limits, each)}

    def _is_exact(self, usual: Choice, limits: Mapping[Dim, int], unknown: Dim) -> bool:
        """Whether no smaller size is accepted either. Beside other sizes, a larger one then may be."""
        if (size := limits[unknown]) != usual[unknown]:
            return False
        groups = [unknown], [each for each in limits if limits[each] == size]
        # A size of 1 broadcasts, so being accepted shows nothing.
        return size <= 2 or all(
            self._try(usual | dict.fromkeys(x, size - 1)).failure is not None for x in groups
        )


def _free(choice: Choice) -> dict[Dim, int]:
    return {unknown: size for unknown, size in choice.items() if isinstance(size, int)}


def _size(choice: Choice, unknown: Dim) -> int:
    size = choice[unknown]
    return size if isinstance(size, int) else sum(_size(choice, each) for each in size)


def _scaled(choice: Mapping[Dim, int | tuple[Dim, Dim]], factor: int) -> Choice:
    """No size goes below 1."""
    return {
        unknown: max(size * factor, 1) if isinstance(size, int) else size for unknown, size in choice.items()
    }


def _changes(choice: Choice, hints: Iterable[int]) -> Iterable[Choice]:
    """The likeliest first."""
    summed = {each for size in choice.values() if not isinstance(size, int) for each in size}
    lengths = [unknown for unknown in _free(choice) if unknown != _BATCH]
    for unknown in (each for each in lengths if each not in summed):
        for pair in itertools.combinations([each for each in lengths if each != unknown], 2):
            yield choice | {unknown: pair}
    # A convolution with a stride of 2 may have halved the size that the node names.
    for size in dict.fromkeys([*hints, *_COMMON_SIZES, *(2 * hint for hint in hints)]):
        # Equal sizes change together first: an image is square, and some equalities go unseen.
        for alike in dict.fromkeys(choice[unknown] for unknown in lengths):
            yield choice | {unknown: size for unknown in lengths if choice[unknown] == alike}
        yield from (
            choice | {unknown: size} for unknown in _free(choice) if len(lengths) != 1 or unknown == _BATCH
        )
