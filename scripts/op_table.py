"""Rewrite the table that ends docs/ops.md, from the registry and from the results of a run on a GPU."""

import json
from collections.abc import Collection
from pathlib import Path

from passes.ir import DType
from passes.ir.opdefs import find_op
from passes.trt.network.registry import FLOATS, INTEGERS, Arithmetic, converters

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/ops.md"
_MARKER = "<!-- From here on, scripts/op_table.py writes this page. -->\n"
_IN_16_BITS = {
    Arithmetic.NONE: "moves data",
    Arithmetic.PLAIN: "follows inputs",
    Arithmetic.PRODUCT: "16 bits",
    Arithmetic.BOUNDED: "float32 inside",
    Arithmetic.WIDE: "float32",
}


def _types(op: str, dtypes: Collection[DType]) -> str:
    definition = find_op(op)
    if definition is None or definition.attr_types.get("T") != "type":
        return ""
    names: list[str] = []
    rest = list(dtypes)
    for name, group in (("floats", FLOATS), ("ints", INTEGERS)):
        if set(group) <= set(rest):
            names, rest = [*names, name], [dtype for dtype in rest if dtype not in group]
    return ", ".join([*names, *map(str, rest)])


def page() -> str:
    results = json.loads((ROOT / "benchmarks/results/converters.json").read_text())
    rows = []
    for op, found in sorted(converters().items()):
        if found.function.__module__.startswith("passes.") and not op.startswith("_Engine"):
            result = results["ops"].get(op)
            passed = "not run" if result is None else f"{result['passed']} of {result['cases']}"
            rows.append(f"| {op} | {_types(op, found.dtypes)} | {_IN_16_BITS[found.arithmetic]} | {passed} |")
    lines = [
        f"{len(rows)} ops convert. The last column is from an {results['gpu']} with {results['tensorrt']}.",
        "",
        "| Op | Types | In a 16-bit engine | Cases passed |",
        "|---|---|---|---|",
        *rows,
    ]
    return PAGE.read_text().partition(_MARKER)[0] + _MARKER + "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page())
