"""Grouping the vertices of a DAG by colour, in linear time, so that merging each group makes no cycle.

A vertex's stage is the largest of its predecessors', plus one across each edge that leaves a colour. A path
that leaves a group therefore ends in a later stage, and cannot come back to it.
"""

from collections.abc import Hashable, Sequence

from passes.trt.segmentation.disjoint_sets import DisjointSets


def group_by_stage(
    predecessors: Sequence[Sequence[int]], colours: Sequence[Hashable | None], connected: bool = True
) -> list[list[int]]:
    """Vertices are numbered in topological order. Those with no colour join no group.

    Unless the groups must be `connected`, all the vertices of one stage and colour form one.
    """
    vertices = range(len(colours))
    edges = [(source, vertex) for vertex in vertices for source in predecessors[vertex]]
    sets: DisjointSets[int] = DisjointSets()

    def cost(source: int, target: int) -> bool:
        return colours[source] is not None and colours[source] != colours[target]

    def unite_neighbours(stage: Sequence[int]) -> None:
        for source, target in edges:
            if colours[source] is not None and not cost(source, target) and stage[source] == stage[target]:
                sets.unite(source, target)

    early = [0] * len(colours)
    for source, target in edges:
        early[target] = max(early[target], early[source] + cost(source, target))
    unite_neighbours(early)

    # A group that could run sooner than its consumer needs it moves up to that consumer and joins it.
    # Within a stage, edges lead only from uncoloured vertices, so this order visits successors first.
    group = [sets.find(vertex) for vertex in vertices]
    late = [max(early, default=0)] * len(colours)
    for source, target in sorted(
        edges, key=lambda e: (early[e[0]], colours[e[0]] is not None, e[0]), reverse=True
    ):
        if group[source] != group[target]:
            late[group[source]] = min(late[group[source]], late[group[target]] - cost(source, target))
    unite_neighbours([late[each] for each in group])
    first: dict[Hashable, int] = {}
    for vertex in () if connected else vertices:
        sets.unite(vertex, first.setdefault((late[group[vertex]], colours[vertex]), vertex))
    return sets.groups(vertex for vertex in vertices if colours[vertex] is not None)
