"""Folding a graph of any size into nested groups, each small enough to draw."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TypeAlias

# A unit's number, or a group of trees.
Tree: TypeAlias = int | list["Tree"]

MAX_BOXES = 60
# A folded view has this many groups at most, and a group would like this many members.
_MAX_GROUPS, _GROUP_SIZE = 12, 24


def fold(sources: Mapping[int, Collection[int]]) -> list[Tree]:
    """`sources` gives the units that each unit reads; any that are not among its keys are ignored.

    A group is a stretch of one topological order, so groups form no cycles. It ends where few tensors
    are alive, which is between the blocks of a network.
    """
    order = _in_order(sources)
    position = {unit: index for index, unit in enumerate(order)}
    last_read = list(range(len(order)))
    for index, unit in enumerate(order):
        for source in sources[unit]:
            if source in position:
                last_read[position[source]] = max(index, last_read[position[source]])
    changes = [0] * (len(order) + 1)
    for index, last in enumerate(last_read):
        changes[index + 1] += 1
        changes[last + 1] -= 1
    return _folded(order, list(accumulate(changes)), 0, len(order))


def _folded(order: Sequence[int], alive: Sequence[int], start: int, end: int) -> list[Tree]:
    """`alive[i]` counts the units before position i that are read from there on."""
    if end - start <= MAX_BOXES:
        return list(order[start:end])
    count = min(_MAX_GROUPS, (end - start) // _GROUP_SIZE + 1)
    step = (end - start) // count
    cuts = [start]
    for index in range(1, count):
        even = start + (end - start) * index // count
        near = range(max(cuts[-1] + step // 3, even - step // 2), even + step // 2)
        cuts.append(min(near, key=lambda at: (alive[at], abs(at - even))))
    return [_folded(order, alive, first, last) for first, last in pairwise([*cuts, end])]


def _in_order(sources: Mapping[int, Collection[int]]) -> list[int]:
    """Depth first from the ends, which keeps each branch together. A loop's back edge is skipped."""
    read = {source for each in sources.values() for source in each}
    order: list[int] = []
    seen: set[int] = set()
    for root in sorted(sources, key=read.__contains__):
        stack = [(root, False)]
        while stack:
            unit, is_finished = stack.pop()
            if is_finished:
                order.append(unit)
            elif unit in sources and unit not in seen:
                seen.add(unit)
                stack.append((unit, True))
                stack += [(source, False) for source in reversed(list(sources[unit]))]
    return order
