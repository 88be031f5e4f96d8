"""Measure a command, and record results with the hardware and versions that gave them."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from passes.bench import environment

RESULTS = Path(__file__).with_name("results")

_PEER_PACKAGES = ("keras", "jax", "onnx", "tf2onnx")


@dataclass(frozen=True)
class Finished:
    exit_code: int
    output: str
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: int

    @property
    def cost(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in ("wall_seconds", "cpu_seconds", "peak_megabytes")}

    @property
    def failure(self) -> str | None:
        return f"exit code {self.exit_code}: {self.output.strip()[-1500:]}" if self.exit_code else None


def run_module(module: str, *arguments: object, timeout: float = 3600) -> Finished:
    """Run `python -m module`, and kill it after `timeout` seconds."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, "-m", module, *map(str, arguments)]
        # Installed packages have their bytecode, so compiling them again must count against nobody.
        variables = os.environ | {"COLUMNS": "160", "PYTHONDONTWRITEBYTECODE": ""}
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        watchdog = threading.Timer(timeout, process.kill)
        watchdog.daemon = True
        watchdog.start()
        _, status, usage = os.wait4(process.pid, 0)
        watchdog.cancel()
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        return Finished(
            process.returncode,
            log.read(),
            round(time.perf_counter() - start, 2),
            round(usage.ru_utime + usage.ru_stime, 2),
            usage.ru_maxrss >> 10,
        )


def cost_of(module: str, *arguments: object) -> dict[str, float]:
    """As `run_module`, for a command that must succeed."""
    finished = run_module(module, *arguments)
    if finished.failure:
        raise SystemExit(f"{module}: {finished.failure}")
    return finished.cost


def versions() -> dict[str, str]:
    return environment.versions([*environment.PACKAGES, *_PEER_PACKAGES])


def write_results(path: Path, rows: Sequence[dict[str, Any]], **notes: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    machine = {"hardware": environment.hardware(), "load_average": round(os.getloadavg()[0], 1)}
    path.write_text(json.dumps({**machine, "versions": versions(), **notes, "rows": rows}, indent=1) + "\n")


def read_results(folder: Path = RESULTS) -> dict[str, Any]:
    """By the name of the suite."""
    return {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
