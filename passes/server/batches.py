"""Running several requests as one call."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from passes.ir import Array, GraphpassError

Tensors: TypeAlias = Mapping[str, Array]


def batch_key(inputs: Tensors) -> Hashable | None:
    """Equal for requests that can be joined along their first axis. None for one that has no batch."""
    if len({array.shape[:1] for array in inputs.values()}) != 1 or not next(iter(inputs.values())).ndim:
        return None
    return tuple(sorted((name, array.dtype.str, array.shape[1:]) for name, array in inputs.items()))


def row_count(inputs: Tensors) -> int:
    return len(next(iter(inputs.values())))


def run_batched(call: Callable[..., Tensors], requests: Sequence[Tensors]) -> list[Tensors | GraphpassError]:
    """The outputs or the error of each request. One that fails harms no other."""
    groups: dict[Hashable, list[int]] = {}
    for position, inputs in enumerate(requests):
        groups.setdefault(batch_key(inputs) or position, []).append(position)
    results: dict[int, Tensors | GraphpassError] = {}
    for positions in groups.values():
        results.update(zip(positions, _run_alike(call, [requests[each] for each in positions])))
    return [results[position] for position in range(len(requests))]


def _run_alike(call: Callable[..., Tensors], requests: Sequence[Tensors]) -> list[Tensors | GraphpassError]:
    try:
        if len(requests) == 1:
            return [call(**requests[0])]
        outputs = call(**{name: np.concatenate([each[name] for each in requests]) for name in requests[0]})
    except GraphpassError as error:
        if len(requests) == 1:
            return [error]
        half = len(requests) // 2
        return [*_run_alike(call, requests[:half]), *_run_alike(call, requests[half:])]
    ends = np.cumsum([row_count(each) for each in requests]).tolist()
    if any(array.shape[:1] != (ends[-1],) for array in outputs.values()):
        # Some output has no row for each input row, so it cannot be shared out.
        return [result for each in requests for result in _run_alike(call, [each])]
    return [
        {name: array[start:end] for name, array in outputs.items()} for start, end in zip([0, *ends], ends)
    ]
