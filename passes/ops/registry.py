"""Where each op's shape rule and NumPy kernel are found."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from passes.ir import Dim, Node

# What a shape rule says of one output: None for an unknown size, or in place of all for an unknown rank.
PartialShape: TypeAlias = tuple[Dim | None, ...] | None
# Returns one shape, or a list with one for each output.
ShapeRule: TypeAlias = Callable[[Node], PartialShape | list[PartialShape]]
# The contents of a short integer scalar or vector, as far as they are known.
Elements: TypeAlias = tuple[Dim | None, ...] | None
# Returns those of the first output, or a list with those of each output.
ElementRule: TypeAlias = Callable[[Node], Elements | list[Elements]]
# Takes the node and an array for each input; returns an array, or a list with one for each output.
NumpyKernel: TypeAlias = Callable[..., Any]

_F = TypeVar("_F")


class CannotEvaluate(Exception):
    """TensorFlow would raise on these inputs, or the kernel cannot promise TensorFlow's answer."""


def require(condition: object, reason: str) -> None:
    """Give up on a node, in a kernel or in a rule, unless the condition holds."""
    if not condition:
        raise CannotEvaluate(reason)


class Table(dict[str, _F]):
    """Functions by op. Calling it with op names gives a decorator that registers one."""

    def __call__(self, *ops: str) -> Callable[[_F], _F]:
        def register(function: _F) -> _F:
            self.update(dict.fromkeys(ops, function))
            return function

        return register


shape_rule: Table[ShapeRule] = Table()
element_rule: Table[ElementRule] = Table()
kernel: Table[NumpyKernel] = Table()
# Ops whose kernels may round floating-point results otherwise than TensorFlow's do.
approximate_ops: set[str] = set()


@functools.cache
def load_families() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("families"))]):
        importlib.import_module(f"passes.ops.families.{module.name}")
