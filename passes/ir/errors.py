"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class GraphpassError(Exception):
    """Bad input or usage. The message names the file or node and the cause."""


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to append to an error about an unknown name; empty if nothing is near."""
    near = difflib.get_close_matches(name, list(known), n=3, cutoff=cutoff)
    return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""


def check_version(what: str, found: object, known: int) -> None:
    if found != known:
        raise GraphpassError(
            f"{what} has format version {found!r}, and this graphpass reads version {known}: "
            "upgrade graphpass"
        )
