"""Running several requests as one call."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from passes.ir import Array, GraphpassError

Tensors: TypeAlias = Mapping[str, Array]


def batch_key(inputs: Tensors) -> Hashable | None:
    """Equal for requests that can be joined along their first axis. None for one that has no batch."""
    first_sizes = {array.shape[:1] for array in inputs.values()}
    if len(first_sizes) != 1 or first_sizes & {(), (0,)}:
        return None
    return frozenset([(name, array.dtype, array.shape[1:]) for name, array in inputs.items()])


def row_count(inputs: Tensors) -> int:
    return len(next(iter(inputs.values())))


def run_batched(
    call: Callable[..., Tensors], requests: Sequence[Tensors], sizes: Sequence[int] = ()
) -> list[Tensors | GraphpassError]:
    """The outputs or the error of each request. One that fails harms no other.

    Joined requests are padded to the first of `sizes` that holds them, so that the model sees few shapes.
    """
    if len(requests) == 1:
        return _run_alike(call, requests, sizes)
    groups: dict[Hashable, list[int]] = {}
    for position, inputs in enumerate(requests):
        groups.setdefault(batch_key(inputs) or position, []).append(position)
    results: dict[int, Tensors | GraphpassError] = {}
    for positions in groups.values():
        results.update(zip(positions, _run_alike(call, [requests[each] for each in positions], sizes)))
    return [results[position] for position in range(len(requests))]


def joined(requests: Sequence[Tensors], rows: int) -> Tensors:
    """Padded to `rows` with copies of the first row, which is as valid as its request."""
    padding = rows - sum(map(row_count, requests))
    return {
        name: np.concatenate([*(each[name] for each in requests), *[first[:1]] * padding])
        for name, first in requests[0].items()
    }


def _run_alike(
    call: Callable[..., Tensors], requests: Sequence[Tensors], sizes: Sequence[int]
) -> list[Tensors | GraphpassError]:
    if len(requests) == 1:
        try:
            return [call(**requests[0])]
        except GraphpassError as error:
            return [error]
    ends = list(itertools.accumulate(map(row_count, requests)))
    rows = next((size for size in sizes if size >= ends[-1]), ends[-1])
    try:
        outputs = call(**joined(requests, rows))
    except GraphpassError:
        half = len(requests) // 2
        return [*_run_alike(call, requests[:half], sizes), *_run_alike(call, requests[half:], sizes)]
    if any(array.shape[:1] != (rows,) for array in outputs.values()):
        # Some output has no row for each input row, so it cannot be shared out.
        return [result for each in requests for result in _run_alike(call, [each], sizes)]
    return [
        {name: array[start:end] for name, array in outputs.items()} for start, end in zip([0, *ends], ends)
    ]
