"""`--report FILE.html`: one page that needs no other file and no network."""

import base64
import hashlib
import json
from collections.abc import Mapping
from importlib import resources
from typing import Any

from passes.cli.page import sections
from passes.cli.page.markup import element
from passes.cli.page.picture import describe_graphs
from passes.ir import Model

__all__ = ["render_page"]


def render_page(report: Mapping[str, Any], model: Model, title: str) -> str:
    """`report` is the JSON report of `optimize` or `trt`, and `model` is what they made."""
    style, script = _asset("style.css"), "".join(map(_asset, ("layout.js", "drawing.js", "explorer.js")))
    # No name can end the element early, since no `<` is left.
    data = json.dumps(describe_graphs(model, report), separators=(",", ":")).replace("<", "\\u003c")
    policy = f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}"
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
{element("title", f"{title} - graphpass report")}
<style>{style}</style>
</head>
<body>
{sections.body(report, title)}
<script type="application/json" id="graphs">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
