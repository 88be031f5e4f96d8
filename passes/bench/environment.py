"""The hardware and versions that a measurement comes from."""

import contextlib
import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

PACKAGES = ("graphpass", "numpy", "protobuf", "tensorflow", "tensorrt", "tensorrt-rtx")


def hardware() -> dict[str, Any]:
    found: dict[str, Any] = {"cpu": platform.machine(), "cores": os.cpu_count()}
    with contextlib.suppress(OSError, IndexError):
        found["cpu"] = Path("/proc/cpuinfo").read_text().split("model name\t: ")[1].splitlines()[0]
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        if (answer := subprocess.run(query, capture_output=True, text=True)).returncode == 0:
            found["gpu"] = answer.stdout.strip()
    return found


def versions(packages: Iterable[str] = PACKAGES) -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in packages:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    # A library that was only unpacked has no metadata.
    for module in sys.modules.keys() & {"tensorrt", "tensorrt_rtx"}:
        found[module.replace("_", "-")] = sys.modules[module].__version__
    return found
