"""Plugins that last for one test."""

import contextlib
import runpy
from pathlib import Path

from passes.trt import plugins


@contextlib.contextmanager
def registered(op, describe, **options):
    plugin = plugins.register(op, **options)(describe)
    try:
        yield plugin
    finally:
        plugins.unregister(op)


@contextlib.contextmanager
def lgamma_example():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples/lgamma_plugin.py"))
    try:
        yield example["lgamma"]
    finally:
        plugins.unregister("Lgamma")
