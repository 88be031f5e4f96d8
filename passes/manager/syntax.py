"""Pipeline text: `inline,repeat(fold-constants{max-bytes=4096},cse),prune`."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from passes.ir import GraphpassError

MAX_NESTING = 32

_WORD = re.compile(r'[^\s,(){}=\[\]"]+')
_TOKEN = re.compile(rf'"(?:[^"\\]|\\.)*+"?|{_WORD.pattern}|\S')


@dataclass(frozen=True)
class Call:
    """`name{key=value,key=[a,b]}(children)`, not yet checked against the registry."""

    name: str
    options: Mapping[str, str | tuple[str, ...]]
    children: tuple[Call, ...] | None


def parse(text: str) -> tuple[Call, ...]:
    parser = _Parser(text)
    calls = parser.calls(0)
    parser.expect("")
    return calls


def format_options(options: Mapping[str, Any]) -> str:
    pairs = [f"{key}={format_value(value)}" for key, value in options.items()]
    return "{" + ",".join(pairs) + "}" if pairs else ""


def format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return "[" + ",".join(map(format_value, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if _WORD.fullmatch(str(value)) else json.dumps(value)


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = [(match.group(), match.start()) for match in _TOKEN.finditer(text)] + [("", len(text))]
        self._position = 0

    def calls(self, depth: int) -> tuple[Call, ...]:
        if depth > MAX_NESTING:
            self._fail(f"at most {MAX_NESTING} levels of nesting")
        if self._peek() in ("", ")"):
            return ()
        calls = [self._call(depth)]
        while self._accept(","):
            calls.append(self._call(depth))
        return tuple(calls)

    def expect(self, token: str) -> None:
        if not self._accept(token):
            self._fail(repr(token) if token else "a comma or the end")

    def _call(self, depth: int) -> Call:
        name, children = self._word("the name of a pass"), None
        options: dict[str, str | tuple[str, ...]] = {}
        if self._accept("{"):
            while not self._accept("}"):
                if options:
                    self.expect(",")
                if self._peek() in options:
                    self._fail("each option once")
                key = self._word("the name of an option")
                self.expect("=")
                options[key] = self._list() if self._accept("[") else self._word("a value")
        if self._accept("("):
            children = self.calls(depth + 1)
            self.expect(")")
        return Call(name, options, children)

    def _list(self) -> tuple[str, ...]:
        items: list[str] = []
        while not self._accept("]"):
            if items:
                self.expect(",")
            items.append(self._word("a value"))
        return tuple(items)

    def _word(self, wanted: str) -> str:
        token = self._peek()
        try:
            word = token if _WORD.fullmatch(token) else json.loads(token)
        except ValueError:
            self._fail(wanted)
        self._position += 1
        return str(word)

    def _peek(self) -> str:
        return self._tokens[self._position][0]

    def _accept(self, token: str) -> bool:
        is_next = self._peek() == token
        self._position += is_next and bool(token)
        return is_next

    def _fail(self, wanted: str) -> NoReturn:
        token, column = self._tokens[self._position]
        found = repr(token[:40]) if token else "the end"
        raise GraphpassError(f"pipeline text, column {column + 1}: expected {wanted}, found {found}")
