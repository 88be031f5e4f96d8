"""Union-find. networkx has one, but importing it would cost more than most conversions spend segmenting."""

from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

_T = TypeVar("_T", bound=Hashable)


class DisjointSets(Generic[_T]):
    def __init__(self) -> None:
        self._parents: dict[_T, _T] = {}

    def find(self, item: _T) -> _T:
        root, parents = item, self._parents
        while root in parents:
            root = parents[root]
        while item in parents:
            parents[item], item = root, parents[item]
        return root

    def unite(self, a: _T, b: _T) -> None:
        a, b = self.find(a), self.find(b)
        if a != b:
            self._parents[a] = b

    def groups(self, items: Iterable[_T]) -> list[list[_T]]:
        """The items by set, all in the given order."""
        found: dict[_T, list[_T]] = {}
        for item in items:
            found.setdefault(self.find(item), []).append(item)
        return list(found.values())
