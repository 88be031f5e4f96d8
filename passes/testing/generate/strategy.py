"""The strategy that users draw from."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from hypothesis import assume
from hypothesis import strategies as st

from passes.ir import GraphpassError
from passes.ir.errors import suggestion
from passes.testing.case import GraphCase
from passes.testing.generate import arithmetic, control, layers, layout  # noqa: F401  They register motifs.
from passes.testing.generate.draft import MOTIFS, Draft, Motif, Operand, dims_of, tf

_BATCH_SIZES = (2, 1)


def graphs(
    *blocks: Callable[..., Any],
    ops: Sequence[str] = (),
    dtypes: Sequence[str] = ("float32", "float32", "float32", "float64", "float16", "int32", "int64"),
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
    making = [each for each in MOTIFS if not set(ops).isdisjoint(each.ops)] if ops or blocks else MOTIFS
    if not any(tf.as_dtype(name).is_floating for name in dtypes):
        making = [each for each in making if not each.needs_floats] or making
    wanted = [*map(_as_motif, blocks), *making]

    @st.composite
    def cases(draw: st.DrawFn) -> GraphCase:
        required = draw(st.sampled_from(wanted))
        usable = [name for name in dtypes if tf.as_dtype(name).is_floating or not required.needs_floats]
        # Passes may change the rounding of layers, which must meet neither special values nor steep ops.
        has_layers = required.rounds or (not required.amplifies and draw(st.integers(0, 3)) == 3)
        # Nesting motifs are few, and matter most.
        pool = [
            *MOTIFS,
            *(each for each in MOTIFS if each.nests),
            *wanted * (len(MOTIFS) // 3 // len(wanted)),
        ]
        motifs = [each for each in pool if not (each.amplifies if has_layers else each.rounds)]
        with tf.Graph().as_default():
            is_special = special_values and not has_layers and draw(st.booleans())
            draft = Draft(draw, motifs, draw(st.sampled_from(usable or ["float32"])), is_special)
            outputs = _grown(draft, required, max_motifs)
            # A motif makes only some of its ops each time.
            assume(not (ops and required.ops) or not set(ops).isdisjoint(_ops_in(draft.graph.as_graph_def())))
            return _finished(draft, outputs)

    return cases()


def _ops_in(graph_def: Any) -> set[str]:
    bodies = (graph_def.node, *(function.node_def for function in graph_def.library.function))
    return {node.op for body in bodies for node in body}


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


def _grown(draft: Draft, required: Motif, max_motifs: int) -> list[Operand]:
    """Returns the outputs: every result that nothing reads, and perhaps one that something does."""
    draft.operands.append(draft.new_input(draft.choice([2, 4, 3, 1, 0])))
    count = draft.integer(1, max_motifs)
    position = draft.integer(0, count - 1)
    results: list[Operand] = []
    for index in range(count):
        x = draft.choice(draft.operands[-1:] * 2 + draft.operands[::-1])
        results += draft.grow(x, required if index == position else None)
    outputs = [y for y in results if not y.consumers()] or results[-1:]
    return outputs + ([draft.choice(results)] if draft.chance() else [])


def _finished(draft: Draft, outputs: list[Operand]) -> GraphCase:
    if draft.special_values and outputs[0].dtype.is_floating:
        # This tells 0.0 from -0.0.
        outputs = [*outputs, 1 / outputs[0]]
    if draft.chance():
        outputs = [tf.identity(y, f"output{index}") for index, y in enumerate(outputs)]
    feeds = [
        {x.name: draft.array([size or batch for size in dims_of(x)], x.dtype) for x in draft.placeholders}
        for batch in (*_BATCH_SIZES, *[0] * draft.special_values)
    ]
    for x in draft.placeholders:
        if x.dtype.is_bool:
            feeds[1][x.name] = ~feeds[0][x.name]
    names = tuple(dict.fromkeys(y.name for y in outputs))
    graph_def = draft.graph.as_graph_def()
    if draft.integer(0, 3) == 3:
        _hide_sizes(draft, graph_def)
    return GraphCase(graph_def.SerializeToString(), names, feeds, draft.variables)


def _hide_sizes(draft: Draft, graph_def: Any) -> None:
    """Make placeholders promise less: any size may become unknown, and so may the rank."""
    for node in graph_def.node:
        if node.op == "Placeholder" and (shape := node.attr["shape"].shape).dim:
            if draft.integer(0, 3) == 3:
                shape.CopyFrom(tf.TensorShape(None).as_proto())
            for dim in shape.dim:
                dim.size = -1 if draft.chance() else dim.size
