"""Reading an Einsum's equation."""

import functools
import re
import string
from typing import NamedTuple

from passes.ops.registry import require

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


class Equation(NamedTuple):
    """One letter for each axis of each operand and of the result."""

    inputs: tuple[str, ...]
    output: str
    # The letters that stand for the ellipsis. Only along these axes may sizes of 1 broadcast.
    broadcast: str

    def __str__(self) -> str:
        return f"{','.join(self.inputs)}->{self.output}"


@functools.lru_cache(maxsize=1024)
def parse_equation(text: str, ranks: tuple[int, ...]) -> Equation:
    """Spell out the ellipses for operands of those ranks. Raises CannotEvaluate if they do not fit."""
    left, arrow, output = text.partition("->")
    terms = left.split(",")
    well_formed = arrow and len(terms) == len(ranks) and all(map(_TERM.fullmatch, (*terms, output)))
    require(well_formed, "the equation is malformed")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    letters = "".join([letter for letter in string.ascii_letters if letter not in text][: max(spare)])
    inputs = tuple(term.replace("...", letters[len(letters) - n :]) for term, n in zip(terms, spare))
    require(tuple(map(len, inputs)) == ranks, "the equation does not fit its operands")
    require("..." in output or not letters, "the result lacks the ellipsis")
    output = output.replace("...", letters)
    require(set(output) <= set("".join(inputs)), "the result has a label that no operand has")
    return Equation(inputs, output, letters)
