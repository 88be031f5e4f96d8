import networkx as nx
from hypothesis import given, settings
from hypothesis import strategies as st

from passes.trt.segmentation.stages import group_by_stage


@st.composite
def coloured_dags(draw):
    count = draw(st.integers(1, 25))
    predecessors = [draw(st.lists(st.integers(0, v - 1), max_size=3)) if v else [] for v in range(count)]
    return predecessors, draw(
        st.lists(st.sampled_from([None, "a", "a", "b"]), min_size=count, max_size=count)
    )


@settings(max_examples=300)
@given(coloured_dags())
def test_merging_the_groups_never_makes_a_cycle(dag):
    predecessors, colours = dag
    groups = group_by_stage(predecessors, colours)
    assert sorted(v for group in groups for v in group) == [v for v, c in enumerate(colours) if c]
    assert all(len({colours[v] for v in group}) == 1 for group in groups)
    merged = {v: group[0] for group in groups for v in group}
    edges = [(merged.get(s, s), merged.get(v, v)) for v, sources in enumerate(predecessors) for s in sources]
    assert nx.is_directed_acyclic_graph(nx.DiGraph([edge for edge in edges if edge[0] != edge[1]]))


def test_a_path_around_an_uncoloured_vertex_splits_the_group():
    assert group_by_stage([[], [0], [0, 1]], ["a", None, "a"]) == [[0], [2]]


def test_an_early_side_branch_joins_its_late_consumer():
    predecessors = [[], [0], [], [1, 2]]
    assert group_by_stage(predecessors, ["a", None, "a", "a"]) == [[0], [2, 3]]
