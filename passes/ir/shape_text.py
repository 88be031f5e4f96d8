"""`--shape NAME=1x224x224x3` and `--shape NAME=MIN:OPT:MAX`."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from passes.ir import GraphpassError

# None is a size that stays unknown.
Dims: TypeAlias = tuple[int | None, ...]
# One shape, or the smallest, the most common and the largest.
ShapeRange: TypeAlias = tuple[Dims, ...]

_SIZE = re.compile(r"[0-9]{1,10}")
_SEPARATOR = re.compile("[x,\N{MULTIPLICATION SIGN}]")
_UNKNOWN = ("?", "-1", "none")
_MAX_SIZE, _MAX_RANK = 2**31 - 1, 32


def parse_shapes(texts: Iterable[str]) -> dict[str, list[ShapeRange]]:
    """By input name, in the order given. A shape with no name is under the empty one."""
    shapes: dict[str, list[ShapeRange]] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            shapes.setdefault(name.strip(), []).append(_parse_range(value))
        except ValueError as error:
            raise GraphpassError(
                f"--shape {text!r}: {error}. Write NAME=1x224x224x3, or NAME=MIN:OPT:MAX with three shapes"
            ) from None
    return shapes


def common_dims(name: str, ranges: Sequence[ShapeRange]) -> Dims:
    """The sizes on which all the shapes agree."""
    shapes = [dims for each in ranges for dims in each]
    if len(set(map(len, shapes))) > 1:
        raise GraphpassError(f"--shape: the shapes of {name!r} differ in rank")
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes))


def _parse_range(text: str) -> ShapeRange:
    shapes = tuple(map(_parse_dims, text.split(":")))
    if len(shapes) not in (1, 3):
        raise ValueError(f"it has {len(shapes)} shapes")
    if len(set(map(len, shapes))) > 1:
        raise ValueError("its shapes differ in rank")
    for sizes in zip(*shapes) if len(shapes) == 3 else ():
        if 0 < sizes.count(None) < len(sizes):
            raise ValueError("the three shapes of a range must have the same unknown sizes")
        if list(sizes) != sorted(sizes, key=lambda size: size or 0):
            raise ValueError(f"the sizes {':'.join(map(str, sizes))} are not in rising order")
    return shapes


def _parse_dims(text: str) -> Dims:
    text = text.strip().lower()
    if text in ("scalar", "[]", "()"):
        return ()
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1].strip().removesuffix(",")
    words = [word.strip() for word in _SEPARATOR.split(text)]
    for word in words:
        if word not in _UNKNOWN and not (_SIZE.fullmatch(word) and int(word) <= _MAX_SIZE):
            raise ValueError(f"{word!r} is not a size" if word else "a size is missing")
    if len(words) > _MAX_RANK:
        raise ValueError(f"a shape has at most {_MAX_RANK} sizes")
    return tuple(None if word in _UNKNOWN else int(word) for word in words)
