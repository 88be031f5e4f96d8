"""Patterns over nodes, for rules.

An operand is a name, which captures any value (the same name twice means the same value), or an
`Op`, a `Const` or an `Either`. A final `...` stands for any further inputs.
"""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np

from passes.ir import DType, GraphpassError, Node, Value
from passes.ir.attrs import normalize_attr
from passes.ir.opdefs import OpDef, find_op, op_names
from passes.ir.semantics import is_protected

Captures: TypeAlias = dict[str, Any]

# Commutative too, although their definitions do not say so.
_ALSO_COMMUTATIVE = frozenset({"Add"})


class Op:
    """A node of one of the ops in `ops`, written `"Relu|Relu6"` or given as a trait of `passes.ops.traits`.

    With no operands, any inputs match. The operands of a commutative op match in either order. `name`
    captures the node. `single_use` requires that only the enclosing match reads it. Keywords are attributes
    that must be equal. As an operand it matches the node's first output.
    """

    def __init__(
        self,
        ops: str | Iterable[str],
        *operands: Pattern | EllipsisType,
        name: str | None = None,
        single_use: bool = False,
        **attrs: Any,
    ) -> None:
        self.ops = tuple(ops.split("|") if isinstance(ops, str) else ops)
        for op in self.ops:
            # Such a pattern would never match, and say nothing. Other unknown ops may be the user's own.
            if find_op(op) is None and (meant := _misspelt(op)):
                warnings.warn(f"TensorFlow has no op {op!r}. Did you mean {meant!r}?", stacklevel=2)
        self._is_open = not operands or operands[-1] is ...
        self._operands = [operand for operand in operands if not isinstance(operand, EllipsisType)]
        self._name = name
        self._single_use = single_use
        self._attrs: Mapping[str, Any] = {key: normalize_attr(value) for key, value in attrs.items()}
        for operand in self._operands:
            if not isinstance(operand, str | Op | Const | Either):
                raise GraphpassError(f"{operand!r} is no pattern: a number is matched by Const(equal_to=...)")
        problems = [definition and self._mismatch(definition) for definition in map(find_op, self.ops)]
        if problems and all(problems):
            raise GraphpassError(f"the pattern can never match: {problems[0]}")

    def _mismatch(self, definition: OpDef) -> str | None:
        count, wanted = len(self._operands), len(definition.inputs)
        is_fixed = not any(arg.is_list for arg in definition.inputs)
        if is_fixed and (count > wanted or (count < wanted and not self._is_open)):
            return f"{definition.name} takes {wanted} input{'s' * (wanted != 1)}, not {count}"
        return next(filter(None, map(definition.misspelling, self._attrs)), None)

    def match_node(self, node: Node, captures: Captures) -> Iterator[Captures]:
        """Each way in which the node matches."""
        inputs, count = node.inputs, len(self._operands)
        if len(inputs) < count or (len(inputs) > count and not self._is_open):
            return
        if any(node.attr(key, None) != wanted for key, wanted in self._attrs.items()):
            return
        if self._name is not None:
            if captures.get(self._name, node) is not node:
                return
            captures = {**captures, self._name: node}
        yield from _match_all(self._operands, inputs, captures)
        if count and len(inputs) == 2 and inputs[0] is not inputs[1] and is_commutative(node):
            yield from _match_all(self._operands, inputs[::-1], captures)

    def match(self, value: Value, captures: Captures) -> Iterator[Captures]:
        node = value.node
        if node.op in self.ops and value.index == 0 and not is_protected(node):
            if any(source.is_ref for source in node.inputs):
                # A rule that looked through it would read the variable at another time.
                return
            is_shared = not value.has_one_use or any(other.is_used for other in node.outputs[1:])
            if not (self._single_use and (is_shared or node.control_users)):
                yield from self.match_node(node, captures)


class Const:
    """A constant. `name` captures its array; `equal_to` requires every element to be exactly that."""

    ops = ("Const",)

    def __init__(self, name: str | None = None, *, equal_to: float | None = None) -> None:
        self._name = name
        self._equal_to = equal_to

    def match_node(self, node: Node, captures: Captures) -> Iterator[Captures]:
        return self.match(node.output, captures)

    def match(self, value: Value, captures: Captures) -> Iterator[Captures]:
        array, tensor = value.constant, value.tensor
        if array is None or tensor is None or is_protected(value.node):
            return
        if self._equal_to is not None:
            # The first element rules out most weights without reading them.
            first = array.flat[:1]
            if not (np.all(first == self._equal_to) and (tensor.is_splat or np.all(array == self._equal_to))):
                return
        if self._name is None:
            yield captures
        elif self._name not in captures or np.array_equal(captures[self._name], array):
            yield {**captures, self._name: array}


class Either:
    """Any one of several operands, tried in order."""

    def __init__(self, *choices: Pattern) -> None:
        self._choices = choices

    def match(self, value: Value, captures: Captures) -> Iterator[Captures]:
        for choice in self._choices:
            yield from _match(choice, value, captures)


Pattern: TypeAlias = str | Op | Const | Either


def is_commutative(node: Node) -> bool:
    if node.op in _ALSO_COMMUTATIVE:
        return node.output.dtype is not DType.STRING
    definition = node.definition
    return definition is not None and definition.is_commutative


def _misspelt(op: str) -> str | None:
    if not op[:1].isalpha():
        return None
    by_letters = {name.lower(): name for name in op_names()}
    near = difflib.get_close_matches(op.lower().replace("_", ""), by_letters, n=1, cutoff=0.9)
    return by_letters[near[0]] if near else None


def _match(pattern: Pattern, value: Value, captures: Captures) -> Iterator[Captures]:
    if not isinstance(pattern, str):
        yield from pattern.match(value, captures)
    elif pattern == "_":
        yield captures
    elif captures.get(pattern, value) is value:
        yield {**captures, pattern: value}


def _match_all(patterns: Sequence[Pattern], values: Sequence[Value], captures: Captures) -> list[Captures]:
    ways = [captures]
    for pattern, value in zip(patterns, values):
        ways = [extended for way in ways for extended in _match(pattern, value, way)]
        if not ways:
            break
    return ways
