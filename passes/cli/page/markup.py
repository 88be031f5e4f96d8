"""Building HTML in which every plain string stays text."""

import html
from collections.abc import Iterable, Sequence

from passes.cli.terminal import printable

_VOID = ("input",)


class Markup(str):
    """Text that is already HTML."""


def element(tag: str, *children: object, **attributes: object) -> Markup:
    """Underscores in an attribute's name become hyphens, less any at its end, as in `class_`."""
    settings = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for name, value in attributes.items()
    )
    return Markup(f"<{tag}{settings}>" + ("" if tag in _VOID else f"{joined(*children)}</{tag}>"))


def joined(*children: object) -> Markup:
    return Markup("".join(map(_as_html, children)))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    """A heading that ends in `>` is that of a column of numbers."""
    kinds = [{"class_": "number"} if heading.endswith(">") else {} for heading in headings]
    head = (element("th", heading.rstrip(">"), **kind) for heading, kind in zip(headings, kinds))
    lines = (element("tr", *(element("td", cell, **kind) for cell, kind in zip(row, kinds))) for row in rows)
    grid = element("table", element("thead", element("tr", *head)), element("tbody", *lines))
    return element("div", grid, class_="table", tabindex=0)


def _as_html(child: object) -> str:
    if isinstance(child, Markup):
        return child
    return f"{child:,}" if type(child) is int else html.escape(printable(str(child)))
