"""The blocks that users give to `graphs`, as motifs."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from passes.ir import GraphpassError
from passes.testing.generate.draft import Dims, Draft, Motif, Operand, dims_of, tf

Size: TypeAlias = int | str | range | None
_NAMED_SIZES = range(1, 6)
_SMALLEST_OF_RANK = 3


@dataclass(frozen=True)
class _Shaped:
    block: Callable[..., Any]
    shapes: Mapping[str, int | Sequence[Size]]
    constants: Collection[str]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.block(*arguments, **keywords)

    def operands(self, draft: Draft, x: Operand) -> dict[str, Operand]:
        named: dict[str, int] = {}
        operands = {}
        for name, shape in self.shapes.items():
            if name in self.constants:
                operands[name] = tf.constant(draft.array(_drawn(draft, shape, named)))
            elif not operands and _fits(x, shape, named):
                operands[name] = x
            else:
                operands[name] = draft.placeholder(_drawn(draft, shape, named))
        return operands


def shaped(
    *, constants: Collection[str] = (), **shapes: int | Sequence[Size]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a block for `graphs` with a rank or a shape for each parameter.

    A size is a number, a `range` to draw from, None for the unknown batch size, or a name, which stands for
    one size from 1 to 5 wherever it appears. A bare rank has sizes from 3 to 6. The parameters named in
    `constants` get constants, as weights are.

    Example: `@shaped(x=(None, "n"), w=("n", 4), constants=["w"])`.
    """
    constants = [constants] if isinstance(constants, str) else constants
    for name in constants:
        if name not in shapes or (not isinstance(shape := shapes[name], int) and None in shape):
            raise GraphpassError(f"the constant {name!r} needs a rank, or a shape without None")

    def decorate(block: Callable[..., Any]) -> Callable[..., Any]:
        try:
            inspect.signature(block).bind(**shapes)
        except TypeError as error:
            raise GraphpassError(f"shaped(...) must name the block's parameters: {error}") from None
        return _Shaped(block, shapes, constants)

    return decorate


def _drawn(draft: Draft, shape: int | Sequence[Size], named: dict[str, int]) -> Any:
    def size(wanted: Size) -> int | None:
        if isinstance(wanted, str):
            return named.setdefault(wanted, draft.choice(_NAMED_SIZES))
        return draft.choice(wanted) if isinstance(wanted, range) else wanted

    return [size(each) for each in _sizes(shape)]


def _sizes(shape: int | Sequence[Size]) -> Sequence[Size]:
    return [range(_SMALLEST_OF_RANK, _SMALLEST_OF_RANK + 4)] * shape if isinstance(shape, int) else shape


def _fits(x: Operand, shape: int | Sequence[Size], named: dict[str, int]) -> bool:
    """If it does, `named` gains its sizes."""
    dims: Dims = dims_of(x)
    found = dict(named)

    def agrees(size: int | None, wanted: Size) -> bool:
        if isinstance(wanted, str):
            return size is not None and found.setdefault(wanted, size) == size
        return size in wanted if isinstance(wanted, range) else size == wanted

    if fits := len(dims) == len(_sizes(shape)) and all(map(agrees, dims, _sizes(shape))):
        named.update(found)
    return fits


def as_motif(block: Callable[..., Any]) -> Motif:
    return Motif(functools.partial(_build, block), (), needs_floats=True, amplifies=True)


def _build(block: Callable[..., Any], draft: Draft, x: Operand) -> list[Operand]:
    if isinstance(block, _Shaped):
        results = block(**block.operands(draft, x))
    else:
        count = sum(each.default is each.empty for each in inspect.signature(block).parameters.values())
        results = block(x, *(draft.partner(x) for _ in range(count - 1)))
    # Nothing is known of a new unknown size, so nothing may be built on it.
    return [
        y if y.shape.is_fully_defined() or str(y.shape) == str(x.shape) else _unranked(y)
        for y in tf.nest.flatten(results)
    ]


def _unranked(y: Operand) -> Operand:
    return tf.raw_ops.Reshape(tensor=y, shape=tf.compat.v1.placeholder_with_default(tf.shape(y), None))
