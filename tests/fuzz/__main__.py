"""Fuzz one parser for some minutes: `python -m tests.fuzz graphs --minutes 10`. Linux only.

Each distinct finding is printed once, with its traceback, and its input is saved for `--replay`.
"""

import argparse
import ast
import importlib
import resource
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from hypothesis import Phase, given, settings

import tests.conftest  # noqa: F401  It sets up TensorFlow's environment and Hypothesis's profiles.
from tests.fuzz.target import NAMES

_CPU_SECONDS_PER_INPUT = 10
_SPARE_BYTES = 2 * 2**30


class Hang(BaseException):
    """No Exception, which the product might catch."""


def _limit_memory_and_time():
    def hang(*_):
        raise Hang(f"one input took {_CPU_SECONDS_PER_INPUT} CPU seconds")

    signal.signal(signal.SIGPROF, hang)
    data_bytes = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (data_bytes + _SPARE_BYTES, resource.RLIM_INFINITY))


def _fuzz(name, target, strategy, folder, minutes, findings_folder):
    findings, count = set(), 0
    start, cpu_start = time.monotonic(), time.process_time()

    @settings(max_examples=100, derandomize=False, phases=[Phase.generate])
    @given(strategy)
    def batch(value):
        nonlocal count
        count += 1
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_PER_INPUT)
        try:
            target.check(value, folder)
        except (Exception, Hang) as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), last.filename, last.lineno)) not in findings:
                findings.add(place)
                findings_folder.mkdir(parents=True, exist_ok=True)
                (file := findings_folder / f"{name}-{len(findings)}.txt").write_text(ascii(value))
                print(f"{file}:\n{traceback.format_exc()}", flush=True)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    while time.monotonic() - start < 60 * minutes:
        batch()
    print(
        f"{name}: {count:,} inputs in {(time.monotonic() - start) / 60:.1f} minutes "
        f"({(time.process_time() - cpu_start) / 60:.1f} of CPU), {len(findings)} findings, "
        f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB"
    )
    return findings


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--findings", type=Path, default=Path(tempfile.gettempdir(), "graphpass-findings"))
    parser.add_argument("--replay", type=Path, help="check one saved input instead")
    options = parser.parse_args()
    target = importlib.import_module(f"tests.fuzz.{options.name}").TARGET
    with tempfile.TemporaryDirectory() as folder:
        strategy = target.inputs(Path(folder))
        _limit_memory_and_time()
        if options.replay:
            return target.check(ast.literal_eval(options.replay.read_text()), Path(folder))
        return bool(_fuzz(options.name, target, strategy, Path(folder), options.minutes, options.findings))


sys.exit(main())
