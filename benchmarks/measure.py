"""Measure a command, and record results with the hardware and versions that gave them."""

import contextlib
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).with_name("results")

_PACKAGES = ("numpy", "tensorflow", "keras", "jax", "onnx", "tf2onnx", "tensorrt", "tensorrt-rtx")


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
        process = subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | {"COLUMNS": "160"})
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


def _hardware() -> dict[str, Any]:
    hardware: dict[str, Any] = {"cpu": platform.machine(), "cores": os.cpu_count()}
    with contextlib.suppress(OSError, IndexError):
        hardware["cpu"] = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        hardware["gpu"] = subprocess.run(query, capture_output=True, text=True).stdout.strip()
    return hardware


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    # A library that was only unpacked has no metadata.
    for module in sys.modules.keys() & {"tensorrt", "tensorrt_rtx"}:
        found[module.replace("_", "-")] = sys.modules[module].__version__
    return found


def write_results(path: Path, rows: Sequence[dict[str, Any]], **notes: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    document = {"hardware": _hardware(), "versions": versions(), **notes, "rows": rows}
    path.write_text(json.dumps(document, indent=1) + "\n")
