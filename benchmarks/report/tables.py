"""Markdown for each suite's results. In a page it stands between `<!-- SUITE -->` and `<!-- end -->`."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from benchmarks.zoo.catalog import GROUPS, SPECS

Results: TypeAlias = Mapping[str, Any]

PAGE = Path(__file__).parents[2] / "docs/performance.md"
GPU_CONTESTANTS = {
    "graphpass": "`--shape`",
    "no-flags": "no flags",
    "tuned": "tuned",
    "xla": "Keras on XLA",
    "inductor": "PyTorch inductor",
}

_SECTION = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
_WITHOUT_CHART = ("inductor", "segmentation")
_SHOWN_VERSIONS = ("python", "tensorflow", "tensorrt", "tensorrt-rtx", "tf2onnx")


def with_tables(page: str, results: Mapping[str, Results]) -> str:
    def section(match: re.Match[str]) -> str:
        suite = match[2]
        if suite not in results:
            return f"{match[1]}No results are recorded.\n{match[3]}"
        chart = [] if suite in _WITHOUT_CHART else [f"![A chart of the table below](charts/{suite}.svg)"]
        recorded = results[suite]
        if suite == "inductor":
            recorded = _beside_graphpass(recorded, results["gpu_latency"])
        parts = [*chart, *_SECTIONS[suite](recorded), _machine(recorded)]
        return match[1] + "\n\n".join(parts) + f"\n{match[3]}"

    return _SECTION.sub(section, page)


def _beside_graphpass(peer: Results, latest: Results) -> Results:
    """A peer's times do not depend on graphpass, so its slow run need not be repeated with each of ours."""
    ours = {row_name(row): row["graphpass"] for row in latest["rows"]}
    return {**peer, "rows": [row | {"graphpass": ours.get(row_name(row), {})} for row in peer["rows"]]}


def onnx_route(row: Results) -> dict[str, float]:
    """tf2onnx and the build run one after the other. Empty if they were not measured."""
    if "tf2onnx" not in row:
        return {}
    steps = row["tf2onnx"], row["build"]
    return {key: (max if key == "peak_megabytes" else sum)(step[key] for step in steps) for key in steps[0]}


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, cells))} |" for cells in lines)


def _at(row: Any, *keys: str) -> Any:
    for key in keys:
        row = row and row.get(key)
    return row or None


def _figure(value: float | None, digits: int = 2) -> str:
    return "-" if value is None else f"{value:,.{digits}f}"


def _ratio(peer: float | None, ours: float | None) -> str:
    """In bold where graphpass loses."""
    if not (peer and ours):
        return "-"
    text = _figure(peer / ours, 2 if peer < 10 * ours else 1)
    return text if peer >= ours else f"**{text}**"


def _mean_ratio(pairs: Iterable[Sequence[float | None]]) -> str:
    ratios = [peer / ours for peer, ours in pairs if peer and ours]
    return _ratio(statistics.geometric_mean(ratios), 1) if ratios else "-"


def _machine(results: Results) -> str:
    hardware, versions = results["hardware"], results["versions"]
    parts = [f"{hardware['cores']} cores of {hardware['cpu']}"]
    if "gpu" in hardware:
        parts.insert(0, hardware["gpu"].replace(", ", ", driver "))
    parts.append(", ".join(f"{name} {versions[name]}" for name in _SHOWN_VERSIONS if name in versions))
    busy: bool = results.get("load_average", 0) > hardware["cores"] + 1
    return (
        f"Measured on {'; '.join(parts)}."
        + " Other work shared the cores, which inflates clock times." * busy
    )


def row_name(row: Results) -> str:
    return f"{row['model']}, batch {row['batch']}"


def against_onnx(row: Results, contestant: str, mode: str = "device") -> list[float | None]:
    """The medians of the ONNX route and of a contestant."""
    return [_at(row, each, mode, "median_ms") for each in ("onnx", contestant)]


def _gpu_latency(results: Results) -> list[str]:
    rows = results["rows"]
    columns = {name: (each, "device") for each, name in GPU_CONTESTANTS.items()}
    columns["`--shape`, host to host"] = ("graphpass", "host")
    columns = {name: key for name, key in columns.items() if any(key[0] in row for row in rows)}
    lines = []
    for row in rows:
        gigaflop, ms = (_at(row, "graphpass", key) for key in ("gigaflop", "back_to_back_ms"))
        lines.append([row_name(row), *(_figure(each, 3) for each in against_onnx(row, "graphpass"))])
        lines[-1] += [_ratio(*against_onnx(row, *key)) for key in columns.values()]
        lines[-1].append(_figure(gigaflop / ms if gigaflop and ms else None, 0))
    compared = [row for row in rows if all(against_onnx(row, "graphpass"))]
    groups = {f"`{name}`": [row for row in compared if row["model"] in each] for name, each in GROUPS.items()}
    for name, members in (groups | {"all": compared}).items():
        if members:
            means = [_mean_ratio(against_onnx(row, *key) for row in members) for key in columns.values()]
            lines.append([f"geometric mean of {name}, {len(members)} rows", "", "", *means, ""])
    tables = [_table(["Row", "ONNX route, ms", "graphpass, ms", *columns, "TFLOP/s"], lines)]
    if added := [value for row in rows if (value := _at(row, "graphpass", "overhead_us")) is not None]:
        tables.append(
            f"The runtime adds {min(added):.0f} to {max(added):.0f} microseconds to a device-resident call, "
            "over the bare replay of its CUDA graph (for each row, the median over alternating calls)."
        )
    return tables


def _inductor(results: Results) -> list[str]:
    pairs = {
        row_name(row): [_at(row, each, "device", "median_ms") for each in ("inductor", "graphpass")]
        for row in results["rows"]
    }
    lines = [
        [name, *(_figure(ms, 3) for ms in pair), _ratio(*pair)] for name, pair in pairs.items() if all(pair)
    ]
    lines.append([f"geometric mean, {len(lines)} rows", "", "", _mean_ratio(pairs.values())])
    return [_table(["Row", "PyTorch inductor, ms", "graphpass, ms", "ratio"], lines)]


def _conversion(results: Results) -> list[str]:
    def compared(task: str, ours: str, peer: str, theirs: Callable[[Results], Any]) -> str:
        lines = []
        for row in results["rows"]:
            lines.append([row["model"]])
            for key, digits in (("cpu_seconds", 1), ("peak_megabytes", 0)):
                mine, other = row[ours][key], _at(theirs(row), key)
                lines[-1] += [_figure(mine, digits), _figure(other, digits), _ratio(other, mine)]
        headings = [f"`{ours}`, CPU s", peer, "ratio", f"`{ours}`, peak MB", peer, "ratio"]
        return _table([task, *headings], lines)

    onnx = results.get("tf2onnx", {"same_run": True})
    caveat = "tf2onnx was measured in another run, on {cpu}, so the ratios of time are only rough."
    apart = [] if onnx["same_run"] else [caveat.format(**onnx["hardware"])]
    return [
        compared("To an FP16 engine", "trt", "tf2onnx + build", onnx_route),
        compared("To an optimized model", "optimize", "freezing + Grappler", lambda row: row.get("grappler")),
        *apart,
    ]


def _cpu_latency(results: Results) -> list[str]:
    def pair(row: Results, *keys: str) -> list[float | None]:
        return [_at(row, name, *keys) for name in ("original", "optimized")]

    lines = []
    for row in results["rows"]:
        warm, cpu, start = (
            pair(row, "speed", "median_ms"),
            pair(row, "speed", "cpu_ms"),
            pair(row, "start", "seconds"),
        )
        lines.append([row["model"], *(_figure(each, 1) for each in warm), _ratio(*warm), _ratio(*cpu)])
        lines[-1] += [*map(_figure, start), _ratio(*start)]
    images = [row for row in results["rows"] if len(SPECS[row["model"]].shapes[0]) == 4]
    means = [_mean_ratio(pair(row, "speed", key) for row in images) for key in ("median_ms", "cpu_ms")]
    threads = results["threads"]
    headings = [f"Batch {results['batch']}" + (f", threads: {threads}" if threads else "")]
    headings += [
        "original, ms",
        "optimized",
        "ratio",
        "in CPU time",
        "load + first call, s",
        "optimized",
        "ratio",
    ]
    return [_table(headings, [*lines, ["convolutional, geometric mean", "", "", *means, "", "", ""]])]


def _optimizer_speed(results: Results) -> list[str]:
    def times(ours: float | None, peer: float | None) -> list[str]:
        return [_figure(ours), _figure(peer), _ratio(peer, ours)]

    names, lines, zoo = ("graphpass", "grappler"), [], []
    for row in results["rows"]:
        seconds = [_at(row, name, "cpu_seconds") for name in names]
        zoo += [seconds] if row["model"] in SPECS and all(seconds) else []
        sizes = [_figure(row["megabytes"], 0), _figure(_at(row, "graphpass", "nodes_before"), 0)]
        lines.append([row["model"], *sizes, *times(*seconds)])
        lines[-1] += [_figure(_at(row, name, "peak_megabytes"), 0) for name in names]
    total = ["the zoo in total", "", "", *times(*(sum(row[side] for row in zoo) for side in (0, 1))), "", ""]
    headings = [
        "Graph",
        "MB",
        "nodes",
        "graphpass, CPU s",
        "Grappler",
        "ratio",
        "graphpass, peak MB",
        "Grappler",
    ]
    return [_table(headings, [*lines, total])]


def _scaling(results: Results) -> list[str]:
    lines = []
    earlier: dict[str, float | None] = {}
    for row in results["rows"]:
        ours, peer = (_at(row, name, "cpu_seconds") for name in ("graphpass", "grappler"))
        previous, earlier[row["shape"]] = earlier.get(row["shape"]), ours
        limit = _at(row, "grappler", "cpu_limit")
        lines.append(
            [
                f"{row['shape']}, {row['size']:,}",
                _figure(ours),
                _figure(ours / previous if ours and previous else None, 1),
                _figure(_at(row, "graphpass", "peak_megabytes"), 0),
                f"stopped at {limit:g}" if limit else _figure(peer),
                _ratio(peer, ours),
            ]
        )
    return [
        _table(
            ["Shape, nodes", "graphpass, CPU s", "times the row above", "peak MB", "Grappler", "ratio"], lines
        )
    ]


def _segmentation(results: Results) -> list[str]:
    lines = [
        [
            f"{row['shape']}, {row['size']:,}" + "".join(f", without {op}" for op in row["excluded"]),
            f"{row['engines']:,}",
            _figure(row["cpu_seconds"]),
            _figure(row["times_the_previous"], 1),
        ]
        for row in results["rows"]
        if "times_the_previous" in row
    ]
    return [_table(["Shape, nodes", "engines", "CPU s", "times a tenth of the nodes"], lines)]


_SECTIONS: dict[str, Callable[[Results], list[str]]] = {
    "gpu_latency": _gpu_latency,
    "inductor": _inductor,
    "conversion": _conversion,
    "cpu_latency": _cpu_latency,
    "optimizer_speed": _optimizer_speed,
    "scaling": _scaling,
    "segmentation": _segmentation,
}
