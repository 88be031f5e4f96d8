"""Registering passes in a test without leaving them behind."""

import contextlib
import sys
from pathlib import Path

import pytest

from passes.manager import analyses, registry


@contextlib.contextmanager
def forgetting(*folders):
    """Afterwards the registry is as it was, and plugins and the modules in the folders are unloaded."""
    # A built-in that was first imported during the test would be forgotten with the test's own passes.
    registry.all_definitions()
    known = set(sys.modules)
    with pytest.MonkeyPatch.context() as patch:
        for table in ("_definitions", "_conditions", "_implementations"):
            patch.setattr(registry, table, getattr(registry, table).copy())
        patch.setattr(analyses, "_analyses", analyses._analyses.copy())
        patch.setattr(sys, "path", [*map(str, folders), *sys.path])
        patch.setattr(sys, "dont_write_bytecode", True)
        try:
            yield
        finally:
            for name in sys.modules.keys() - known:
                file = Path(getattr(sys.modules[name], "__file__", None) or "")
                if name.startswith("graphpass_plugin_") or file.parent in folders:
                    del sys.modules[name]


@pytest.fixture
def scratch_registry():
    with forgetting():
        yield
