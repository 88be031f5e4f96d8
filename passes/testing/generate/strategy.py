"""The strategy that users draw from."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from hypothesis import assume
from hypothesis import strategies as st

from passes.ir import GraphpassError
from passes.ir.errors import suggestion
from passes.testing.case import GraphCase
from passes.testing.generate.draft import MOTIFS, Draft, Motif, Operand, tf
from passes.testing.generate.recipe import DTYPES, Recipe

_SEEDS = st.integers(0, 2**32 - 1)


def graphs(
    *blocks: Callable[..., Any],
    ops: Sequence[str] = (),
    dtypes: Sequence[str] = DTYPES,
    max_motifs: int = 6,
    special_values: bool = True,
) -> st.SearchStrategy[GraphCase]:
    """Small valid graphs with their inputs.

    They hold arithmetic, layers, ops with several outputs, control edges, both kinds of control flow,
    functions, variables and unknown sizes. To steer them, give `blocks` or `ops`; every graph then has one
    at least, amid other ops. A block is a TensorFlow function of one or more floating-point tensors of
    one shape, such as `lambda x: x * tf.sigmoid(x)`. With `special_values`, some graphs meet NaN,
    infinities, -0.0, the integers' limits and an empty batch.
    """
    known = {op for each in MOTIFS for op in each.ops}
    for op in ops:
        if op not in known:
            raise GraphpassError(f"graphs() cannot make {op!r} itself: pass a block.{suggestion(op, known)}")
    making = [each for each in MOTIFS if not set(ops).isdisjoint(each.ops)]
    recipe = Recipe([*map(_as_motif, blocks), *making], dtypes, special_values)

    @st.composite
    def cases(draw: st.DrawFn) -> GraphCase:
        graph = recipe.build(draw(_SEEDS), draw(st.lists(_SEEDS, max_size=max_motifs - 1, unique=True)))
        # A motif makes only some of its ops each time.
        assume(blocks or not ops or any(each.find(*ops) for each in graph.load().graphs))
        return graph

    return cases()


def _as_motif(block: Callable[..., Any]) -> Motif:
    parameters = inspect.signature(block).parameters.values()
    count = sum(each.default is each.empty for each in parameters)

    def build(draft: Draft, x: Operand) -> list[Operand]:
        results = tf.nest.flatten(block(x, *(draft.partner(x) for _ in range(count - 1))))
        # Nothing is known of a new unknown size, so nothing may be built on it.
        return [
            y if y.shape.is_fully_defined() or str(y.shape) == str(x.shape) else _unranked(y) for y in results
        ]

    return Motif(build, (), needs_floats=True, amplifies=True)


def _unranked(y: Operand) -> Operand:
    return tf.raw_ops.Reshape(tensor=y, shape=tf.compat.v1.placeholder_with_default(tf.shape(y), None))
