"""Comparing results with earlier ones, to find regressions beyond the noise."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from passes.ir import GraphpassError
from passes.ir.errors import check_version

FORMAT_VERSION = 1
Json = Mapping[str, Any]

# Two processes differ by more than the rounds of one do, so the intervals must be this far apart.
_MARGIN = 1.1
# For earlier results that have no intervals.
_MARGIN_OF_POINTS = 1.3
# With less of a core than this, the wall time of a CPU model measures the other processes.
_IDLE_SHARE = 0.97
_MEASURES = {"median_ms": "latency", "cpu_ms": "CPU time"}


def read_baseline(source: str | os.PathLike[str] | Json) -> Json:
    """Checked, so that a bad file is refused before any long work."""
    label = "the baseline" if isinstance(source, Mapping) else f"the baseline {os.fspath(source)}"
    try:
        earlier = (
            source if isinstance(source, Mapping) else json.loads(Path(source).expanduser().read_bytes())
        )
        check_version(label, earlier["version"], FORMAT_VERSION)
        figures = [x for row in _timed(earlier) for key in _MEASURES for x in _bounds(row["speed"], key)]
        figures.append(earlier.get("machine", {}).get("reference_ms", 0))
        is_whole = all(0 <= x < math.inf for x in figures) and all(
            type(r["name"]) is str for r in _timed(earlier)
        )
        if not (is_whole and isinstance(earlier["inputs"], Mapping)):
            raise ValueError
    except OSError as error:
        raise GraphpassError(f"{label}: cannot be read: {error.strerror}") from None
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise GraphpassError(f"{label} is not the JSON that `graphpass bench --report` writes") from None
    if not _timed(earlier):
        raise GraphpassError(f"{label} has no timed row")
    return earlier


def check_comparable(earlier: Json, inputs: Json, threads: int | None) -> None:
    for what, then, now in (
        ("inputs", earlier["inputs"], inputs),
        ("threads", earlier.get("threads"), threads),
    ):
        if then != now:
            raise GraphpassError(f"the baseline was timed with the {what} {then}, and this run has {now}")


def compare(results: Json, earlier: Json) -> dict[str, Any]:
    """One entry for each pair of rows. `ratio` is the time now over the time then."""
    notes = [] if results["hardware"] == earlier.get("hardware") else ["the baseline is from other hardware"]
    now, then = (each.get("machine", {}).get("reference_ms") for each in (results, earlier))
    # A slower machine excuses a slower model. The reverse would turn the reference's own noise into alarms.
    slowdown, entries = max(1.0, now / then) if now and then else 1.0, []
    is_idle = results["machine"]["cpu_share"] >= _IDLE_SHARE
    pairs = _pairs(_timed(results), _timed(earlier))
    for new, old in pairs:
        if not new["runs_on"].endswith("CPU"):
            verdicts = [_verdict(new, old, "median_ms", 1.0)]
        else:
            verdicts = [_verdict(new, old, key, slowdown) for key in _MEASURES if is_idle or key == "cpu_ms"]
            notes += [] if is_idle else ["the machine was busy, so CPU time was compared and latency was not"]
        entries.append(max(verdicts, key=lambda verdict: bool(verdict["regressed"])))
    if not pairs:
        raise GraphpassError("no timed row has a counterpart in the baseline that ran on the same device")
    compared = [old["name"] for _, old in pairs]
    notes += [
        f"the baseline's {r['name']!r} was not compared" for r in _timed(earlier) if r["name"] not in compared
    ]
    return {
        "regressed": any(entry["regressed"] for entry in entries),
        "machine_slowdown": round(slowdown, 3),
        "rows": entries,
        "notes": list(dict.fromkeys(notes)),
    }


def _timed(results: Json) -> list[Json]:
    return [row for row in results["rows"] if "speed" in row]


def _pairs(rows: list[Json], earlier: list[Json]) -> list[tuple[Json, Json]]:
    """By name, and the rest in order: a pipeline that gains a pass is compared with what it was."""
    pairs, left = {}, list(earlier)
    for keys in (("name", "runs_on"), ("precision", "runs_on")):
        for row in rows:
            alike = [old for old in left if all(old.get(key) == row.get(key) for key in keys)]
            if alike and row["name"] not in pairs:
                pairs[row["name"]] = alike[0]
                left.remove(alike[0])
    return [(row, pairs[row["name"]]) for row in rows if row["name"] in pairs]


def _bounds(speed: Json, key: str) -> tuple[float, float, float]:
    low, high = speed.get(f"{key}_interval") or (speed[key], speed[key])
    return low, speed[key], high


def _verdict(new: Json, old: Json, key: str, slowdown: float) -> dict[str, Any]:
    (low, now, _), (_, then, high) = _bounds(new["speed"], key), _bounds(old["speed"], key)
    margin = _MARGIN if f"{key}_interval" in old["speed"] else _MARGIN_OF_POINTS
    return {
        "name": new["name"],
        "baseline": old["name"],
        "measure": _MEASURES[key],
        "ratio": round(now / slowdown / then, 3) if then else None,
        "regressed": bool(then) and low / slowdown > high * margin,
    }
