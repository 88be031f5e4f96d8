from hypothesis import given
from hypothesis import strategies as st

from passes.cli.page.folding import MAX_BOXES, fold


def leaves(tree):
    return [leaf for each in tree for leaf in leaves(each)] if isinstance(tree, list) else [tree]


def widest(tree):
    return max([len(tree), *map(widest, tree)]) if isinstance(tree, list) else 0


@given(st.integers(0, 6000), st.integers(1, 500), st.randoms(use_true_random=True))
def test_every_unit_shows_once_after_its_sources_and_no_view_is_crowded(count, reach, random):
    sources = {unit: [unit - random.randint(1, reach) for _ in range(unit % 3)] for unit in range(count)}
    tree = fold(sources)
    position = {unit: index for index, unit in enumerate(leaves(tree))}
    assert sorted(leaves(tree)) == list(range(count)) and widest(tree) <= MAX_BOXES
    assert all(position.get(source, -1) < position[unit] for unit in sources for source in sources[unit])


def test_groups_end_between_residual_blocks():
    # Units 7, 14, ... add the input of their block to its result.
    sources = {unit: [unit - 1, unit - 7] if unit % 7 == 0 else [unit - 1] for unit in range(7 * 30 + 1)}
    groups = fold(sources)
    assert len(groups) > 1 and all(group[-1] % 7 == 0 for group in groups)


def test_a_cycle_is_no_obstacle():
    assert sorted(fold({0: [2], 1: [0], 2: [1]})) == [0, 1, 2]
