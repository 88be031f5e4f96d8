"""The parts of the page that read without JavaScript, and the frame of the picture."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from passes.cli.page.markup import Markup, element, joined, table

Json = Mapping[str, Any]

_SHOWN_NODES = 3
_SHOWN_PORTS = 4


def body(report: Json, title: str) -> Markup:
    notes = [*report["notes"], *([f"Next: {report['next_step']}"] if report.get("next_step") else [])]
    sections = {
        "Notes": joined(*(element("p", note, class_="note") for note in notes)),
        "Graph": _picture("engines" in report),
        "Engines": _engines(report.get("engines", ())),
        "Left out of engines": _unconverted(report.get("unconverted", ())),
        "Kept wider": _kept(report.get("engines", ())),
        "Passes": _passes(report),
        "Ops": _ops(report["ops_before"], report["ops_after"]),
    }
    sections = {heading: content for heading, content in sections.items() if content}
    anchors = {heading: heading.split()[0].lower() for heading in sections}
    command = f"trt, for {report['tensorrt']}" if "engines" in report else "optimize"
    header = element(
        "header",
        element("p", f"graphpass {command}", class_="command"),
        element("h1", title),
        element("nav", *(element("a", heading, href=f"#{anchor}") for heading, anchor in anchors.items())),
        _figures(report),
    )
    parts = (
        element("section", element("h2", name), part, id=anchors[name]) for name, part in sections.items()
    )
    return element("main", header, *parts)


def _figures(report: Json) -> Markup:
    rewrites = sum(sum(run["fired"].values()) for run in report["passes"])
    figures = [
        (f"{report['nodes_before']:,} \N{RIGHTWARDS ARROW} {report['nodes_after']:,}", "nodes", ""),
        (rewrites, f"{'rewrite' if rewrites == 1 else 'rewrites'} in {report['seconds']:.2f} s", ""),
    ]
    if "engines" in report:
        engines, left = report["engines"], sum(len(each["nodes"]) for each in report["unconverted"])
        figures += [
            (len(engines), "engine" if len(engines) == 1 else "engines", "engine"),
            (f"{sum(each['share'] for each in engines):.1%}", "of the arithmetic in engines", "engine"),
            (left, f"{'op' if left == 1 else 'ops'} in no engine", "left" if left else ""),
        ]
    cards = (element("div", element("b", value), label, class_=kind) for value, label, kind in figures)
    return element("div", *cards, class_="figures")


def _picture(has_engines: bool) -> Markup:
    keys = [("engine", "engine"), ("left", "in no engine")] * has_engines + [("group", "folded")]
    tools = element(
        "div",
        element("select", id="choice", aria_label="Graph or function"),
        element("nav", id="trail", aria_label="Open groups"),
        *(element("span", label, class_=f"key {kind}") for kind, label in keys),
        element("button", "\N{MINUS SIGN}", id="smaller", aria_label="Zoom out"),
        element("button", "+", id="larger", aria_label="Zoom in"),
        class_="tools",
    )
    search = element("input", id="search", type="search", placeholder="Find a node, op or reason")
    side = element("aside", search, element("div", id="details", aria_live="polite"))
    canvas = element("div", element("noscript", "The picture needs JavaScript."), id="canvas")
    return element("div", tools, canvas, side, class_="picture")


def _engines(engines: Sequence[Json]) -> Markup:
    def ports(side: Sequence[Json]) -> Markup:
        lines = [
            joined(element("code", port["name"]), " ", _faint(f"{port['dtype']}{port['shape']}"))
            for port in side
        ]
        return _lines(lines, _SHOWN_PORTS)

    rows = [
        (
            element("button", engine["name"], class_="link", data_engine=engine["name"]),
            joined(engine["precision"], _quantized(engine)),
            len(engine["nodes"]),
            joined(f"{engine['share']:.1%}", _bar(engine["share"], "engine")),
            ports(engine["inputs"]),
            ports(engine["outputs"]),
            _lines(engine["shapes"], _SHOWN_PORTS),
            f"{engine['plan_bytes'] / 1e6:.1f} MB" if engine["plan_bytes"] else "",
        )
        for engine in engines
    ]
    headings = ["Engine", "Precision", "Nodes>", "Arithmetic>", "Inputs", "Outputs", "Built for", "Plans>"]
    return table(headings, rows) if rows else Markup()


def _quantized(engine: Json) -> Markup:
    count = len(engine["int8_nodes"])
    return element("div", f"{count:,} quantized", class_="faint") if count else Markup()


def _unconverted(entries: Sequence[Json]) -> Markup:
    rows = [
        (each["op"], len(each["nodes"]), each.get("runs_on", ""), each["reason"], _links(each["nodes"]))
        for each in entries
    ]
    return table(["Op", "Nodes>", "Runs in", "Reason", "Such as"], rows) if rows else Markup()


def _kept(engines: Sequence[Json]) -> Markup:
    rows = [
        (engine["name"], each["precision"], len(each["nodes"]), each["reason"], _links(each["nodes"]))
        for engine in engines
        for each in engine["kept"]
    ]
    return table(["Engine", "Precision", "Nodes>", "Reason", "Such as"], rows) if rows else Markup()


def _links(names: Sequence[str]) -> Markup:
    shown = [element("button", name, class_="link", data_node="") for name in names[:_SHOWN_NODES]]
    return _lines([*shown, *names[_SHOWN_NODES:]], _SHOWN_NODES)


def _passes(report: Json) -> Markup:
    runs_of: dict[str, list[Json]] = {}
    for run in report["passes"]:
        runs_of.setdefault(run["name"], []).append(run)
    seconds = {name: sum(run["seconds"] for run in runs) for name, runs in runs_of.items()}
    longest = max(seconds.values(), default=0.0) or 1.0

    def listed(names: Sequence[str]) -> Markup:
        rows = [
            (
                element("code", name),
                len(runs_of[name]),
                joined(f"{seconds[name] * 1e3:,.1f} ms", _bar(seconds[name] / longest)),
                _change(sum(run["nodes_after"] - run["nodes_before"] for run in runs_of[name])),
                _rules(runs_of[name]),
            )
            for name in names
        ]
        return table(["Pass", "Runs>", "Time>", "Nodes>", "Rules fired"], rows) if rows else Markup()

    busy = [name for name, runs in runs_of.items() if any(run["changed"] for run in runs)]
    idle = [name for name in runs_of if name not in busy]
    return joined(
        listed(busy),
        _folded(f"Passes that changed nothing ({len(idle)})", listed(idle)) if idle else "",
        _folded("The pipeline as text", element("code", report["pipeline"])),
    )


def _rules(runs: Sequence[Json]) -> Markup:
    fired = sum((Counter(run["fired"]) for run in runs), Counter[str]())
    chips = [element("span", rule, element("b", count), class_="chip") for rule, count in fired.most_common()]
    # Each run meets the same nodes again, so the last one tells what stayed.
    if declined := Counter[str](runs[-1]["declined"]):
        reasons = [
            element("div", f"{count:,} \N{MULTIPLICATION SIGN} {why}")
            for why, count in declined.most_common()
        ]
        chips.append(_folded(f"{declined.total():,} declined", *reasons))
    return joined(*chips)


def _ops(before: Mapping[str, int], after: Mapping[str, int]) -> Markup:
    counts = {op: (before.get(op, 0), after.get(op, 0)) for op in {**before, **after}}
    most = max(map(max, counts.values()), default=1)
    rows = [
        (
            op,
            old,
            new,
            _change(new - old),
            element("div", _bar(old / most, "before"), _bar(new / most), class_="pair"),
        )
        for op, (old, new) in sorted(counts.items(), key=lambda entry: -max(entry[1]))
    ]
    return table(["Op", "Before the passes>", "After>", "Change>", ""], rows)


def _lines(lines: Sequence[str], limit: int) -> Markup:
    rest = [_faint(f"and {len(lines) - limit:,} more")] if len(lines) > limit else []
    return joined(*(element("div", line) for line in (*lines[:limit], *rest)))


def _change(count: int) -> Markup:
    text = f"{count:+,}".replace("-", "\N{MINUS SIGN}")
    return element("span", text, class_="fewer" if count < 0 else "more") if count else Markup()


def _bar(share: float, kind: str = "") -> Markup:
    return element("progress", value=f"{share:.4f}", class_=kind, aria_hidden="true")


def _folded(summary: str, *content: Markup) -> Markup:
    return element("details", element("summary", summary), *content)


def _faint(content: str) -> Markup:
    return element("span", content, class_="faint")
