"""From seeds to a graph with its inputs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from passes.ops import traits
from passes.testing.case import GraphCase
from passes.testing.generate import (  # noqa: F401  They register motifs.
    arithmetic,
    control,
    fusable,
    idioms,
    layers,
    layout,
    networks,
)
from passes.testing.generate.draft import MOTIFS, Draft, Motif, Operand, dims_of, tf

DTYPES = ("float32", "float32", "float32", "float64", "float16", "int32", "int64")

_INEXACT_OPS = traits.APPROXIMATE_ELEMENTWISE | {"Mean", "RealDiv"}


@dataclass(frozen=True)
class Recipe:
    """A kind of graph. Each has one of the `wanted` motifs at least, if there are any."""

    wanted: Sequence[Motif] = ()
    dtypes: Sequence[str] = DTYPES
    special_values: bool = True
    # For a runtime that rounds any op in its own way: steep ops then read only exact results.
    well_conditioned: bool = False
    # No steep ops at all, for a runtime in which no result is exact.
    smooth: bool = False
    # Of the first two sets of inputs.
    batch_sizes: tuple[int, int] = (2, 1)

    def from_seed(self, seed: int, max_motifs: int = 8) -> GraphCase:
        choices = random.Random(seed)
        return self.build(seed, [choices.getrandbits(32) for _ in range(choices.randrange(max_motifs))])

    def build(self, seed: int, motif_seeds: Sequence[int]) -> GraphCase:
        """A graph of one wanted motif, and one more motif for each of `motif_seeds`."""
        choices = random.Random(f"recipe {seed}")
        has_floats = any(tf.as_dtype(name).is_floating for name in self.dtypes)
        wanted = [each for each in self.wanted or MOTIFS if self._allows(each)]
        wanted = [each for each in wanted if has_floats or not each.needs_floats] or wanted
        required = choices.choice(wanted)
        # Passes may change the rounding of layers, which must meet neither special values nor steep ops.
        has_layers = self._rounds(required) or (
            not required.amplifies and choices.random() < (0.1 if self.wanted else 0.25)
        )
        # Nesting motifs are few, and matter most.
        pool = [*MOTIFS, *(each for each in MOTIFS if each.nests), *wanted * (len(MOTIFS) // len(wanted))]
        motifs = [
            each
            for each in pool
            if self._allows(each) and not (each.amplifies if has_layers else self._rounds(each))
        ]
        # A run that fails may or may not have updated its state first.
        has_checks = required.checks or (not required.keeps_state and choices.random() < 0.5)
        motifs = [each for each in motifs if not (each.keeps_state if has_checks else each.checks)]
        dtypes = [name for name in self.dtypes if tf.as_dtype(name).is_floating or not required.needs_floats]
        if self.well_conditioned and not has_layers:
            # Not even sums and products are exact in float16.
            dtypes = [name for name in dtypes if name != "float16"]
        is_special = self.special_values and not has_layers and choices.random() < 0.75
        steps: list[tuple[int, Motif | None]] = [(each, None) for each in motif_seeds]
        with tf.Graph().as_default():
            draft = Draft(seed, motifs, choices.choice(dtypes or ["float32"]), is_special)
            steps.insert(choices.randint(0, len(steps)), (0, required))
            return _finished(draft, _grown(draft, seed, steps), self.batch_sizes)

    def _allows(self, motif: Motif) -> bool:
        # Grappler drops the copy of a reference variable, after which a later write shows through.
        if self.well_conditioned and "VariableV2" in motif.ops:
            return False
        return not (motif.amplifies and (self.smooth or self._rounds(motif)))

    def _rounds(self, motif: Motif) -> bool:
        return motif.rounds or (self.well_conditioned and not _INEXACT_OPS.isdisjoint(motif.ops))


def _grown(draft: Draft, seed: int, steps: Sequence[tuple[int, Motif | None]]) -> list[Operand]:
    """Returns the outputs: every result that nothing reads, and perhaps one that something does."""
    draft.operands.append(draft.new_input(draft.choice([2, 4, 3, 1, 0])))
    results: list[Operand] = []
    for motif_seed, motif in steps:
        draft.reseed(seed, motif_seed, motif is None)
        results += draft.grow(draft.choice(draft.operands[-1:] * 2 + draft.operands[::-1]), motif)
    outputs = [y for y in results if not y.consumers()] or results[-1:]
    return outputs + ([draft.choice(results)] if draft.chance() else [])


def _finished(draft: Draft, outputs: list[Operand], batch_sizes: Sequence[int]) -> GraphCase:
    if draft.special_values:
        # This tells 0.0 from -0.0.
        outputs = [*outputs, *(1 / y for y in outputs if y.dtype.is_floating)]
    if draft.chance():
        outputs = [tf.identity(y, f"output{index}") for index, y in enumerate(outputs)]
    feeds = [
        {x.name: draft.array([size or batch for size in dims_of(x)], x.dtype) for x in draft.placeholders}
        for batch in (*batch_sizes, *[0] * draft.special_values)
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
