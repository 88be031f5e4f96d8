"""Registering passes in a test without leaving them behind."""

import sys

import pytest

from passes.manager import registry


@pytest.fixture
def scratch_registry(monkeypatch):
    # A built-in that was first imported during the test would be forgotten with the test's own passes.
    registry.all_definitions()
    for table in ("_definitions", "_conditions", "_implementations"):
        monkeypatch.setattr(registry, table, getattr(registry, table).copy())
    yield
    for name in [name for name in sys.modules if name.startswith("graphpass_plugin_")]:
        del sys.modules[name]
