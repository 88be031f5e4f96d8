"""The typed options of a pass, from text or from Python values."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from passes.ir import GraphpassError
from passes.ir.errors import suggestion
from passes.manager.syntax import format_value

REQUIRED: Any = inspect.Parameter.empty

_SCALARS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}


@dataclass(frozen=True)
class Option:
    """`kind` is bool, int, float, str, a Literal of strings, or a tuple[..., ...] of one of those."""

    kind: Any
    default: Any

    @classmethod
    def declare(cls, name: str, annotation: Any, default: Any) -> Option:
        """`X | None` is an X that may be left out."""
        if typing.get_origin(annotation) in (types.UnionType, typing.Union):
            kinds = [kind for kind in typing.get_args(annotation) if kind is not types.NoneType]
            annotation = kinds[0] if len(kinds) == 1 else annotation
        option = cls(annotation, default)
        if option._item not in _SCALARS and not option._choices:
            raise GraphpassError(
                f"option {name!r} has the type {annotation}: "
                "annotate it as bool, int, float, str, a Literal of strings, or a tuple of one of those"
            )
        return option

    @property
    def expects(self) -> str:
        """What it takes, in words."""
        item = " or ".join(self._choices) or _SCALARS[self._item]
        return f"a list, each item {item}" if self._is_list else item

    def __str__(self) -> str:
        if self.default is REQUIRED:
            return f"{self.expects}; required"
        return (
            self.expects if self.default is None else f"{self.expects}; default {format_value(self.default)}"
        )

    def convert(self, value: Any) -> Any:
        """The value in the option's own type, or ValueError."""
        if not self._is_list:
            return self._convert_item(value)
        return tuple(map(self._convert_item, value if isinstance(value, tuple | list) else [value]))

    @property
    def _is_list(self) -> bool:
        return self.kind is tuple or typing.get_origin(self.kind) is tuple

    @property
    def _item(self) -> Any:
        return (typing.get_args(self.kind) or [str])[0] if self._is_list else self.kind

    @property
    def _choices(self) -> tuple[str, ...]:
        choices = typing.get_args(self._item) if typing.get_origin(self._item) is Literal else ()
        return choices if all(isinstance(choice, str) for choice in choices) else ()

    def _convert_item(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            raise ValueError(value)
        text = str(value)
        if self._choices or self._item is bool:
            allowed = self._choices or (True, False)
            return allowed[[str(choice).lower() for choice in allowed].index(text.lower())]
        return self._item(text)


def checked_options(owner: str, given: Mapping[str, Any], declared: Mapping[str, Option]) -> dict[str, Any]:
    """The given options in their declared types."""
    options = {}
    for key, value in given.items():
        if key not in declared:
            hint = suggestion(key, declared) or f" It has {', '.join(declared) or 'none'}."
            raise GraphpassError(f"{owner!r} has no option {key!r}.{hint}")
        try:
            options[key] = declared[key].convert(value)
        except ValueError:
            raise GraphpassError(
                f"option {key!r} of {owner!r} takes {declared[key].expects}, not {value!r}"
            ) from None
    for key, option in declared.items():
        if option.default is REQUIRED and key not in options:
            raise GraphpassError(f"{owner!r} needs the option {key!r}")
    return options
