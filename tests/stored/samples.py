"""Files as version 1 of each format was written. They never change: a new version gets a folder of its own.

The model is `floor(relu(x @ WEIGHTS + 1))`, in FP16 with Floor excluded. Its plan is a placeholder.
"""

import json
from pathlib import Path

import numpy as np

V1 = Path(__file__).parent / "v1"
WEIGHTS = (np.arange(2048).reshape(32, 64) % 7 - 3).astype(np.float32)
PLAN = b"placeholder"

# Their keys are the names of ops, rules and inputs, not fields.
_COUNTERS = (".ops", ".ops_before", ".ops_after", ".fired", ".declined", ".inputs", ".versions")


def assert_has_the_fields_of(sample, document):
    """Whoever reads the sample can read the document. Its fields may be more, and their values others."""
    stored = json.loads((V1 / sample).read_text())
    assert document["version"] == stored["version"]
    assert _fields(stored) - _fields(document) == set()


def _fields(value, path=""):
    if isinstance(value, dict) and not path.endswith(_COUNTERS):
        return {path}.union(*(_fields(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list):
        return {f"{path}[]"}.union(*(_fields(item, f"{path}[]") for item in value))
    return {path}
