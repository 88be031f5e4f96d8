"""Cases as plain data, and the file that carries them to a machine with no TensorFlow."""

import dataclasses
import json
import lzma
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np

_FORMAT = 1


@dataclass
class Case:
    name: str
    # The op that it vouches for.
    op: str
    graph_def: bytes
    inputs: list[str]
    outputs: list[str]
    # For each run, an array for each input, and TensorFlow's value of each output. No shape ever shrinks.
    feeds: list[list[np.ndarray]]
    expected: list[list[np.ndarray]]
    # The largest error allowed in each precision to try, as a share of an output's magnitude.
    tolerances: dict[str, float]
    # What runs before the conversion.
    pipeline: str


def is_fused(op):
    """Such an op exists only inside engines, so its cases hold the pattern that it replaces."""
    return op.startswith("_Engine")


def write_pack(path, cases):
    """A line of JSON, then the bytes that it points into. Returns the file's size."""
    # Bytes of one kind lie together, which compresses better.
    blobs = {}

    def place(kind, data):
        blob = blobs.setdefault(kind, bytearray())
        blob += data
        return [kind, len(blob) - len(data), len(blob)]

    def encode(value):
        if isinstance(value, bytes):
            return {"bytes": place("graphs", value)}
        return {"bytes": place(value.dtype.name, value.tobytes()), "shape": value.shape}

    entries = json.loads(json.dumps([dataclasses.asdict(case) for case in cases], default=encode))
    header = {"format": _FORMAT, "cases": entries, "blobs": {kind: len(blob) for kind, blob in blobs.items()}}
    data = b"".join([json.dumps(header).encode(), b"\n", *blobs.values()])
    return Path(path).write_bytes(lzma.compress(data))


def read_pack(path):
    line, _, rest = lzma.decompress(Path(path).read_bytes()).partition(b"\n")
    header, blobs, start = json.loads(line), {}, 0
    if header["format"] != _FORMAT:
        raise ValueError(f"{path} has format {header['format']}; export it again")
    for kind, length in header["blobs"].items():
        blobs[kind], start = rest[start : start + length], start + length

    def decode(entry):
        if "bytes" not in entry:
            return entry
        kind, first, last = entry["bytes"]
        data = blobs[kind][first:last]
        return np.frombuffer(data, kind).reshape(entry["shape"]) if "shape" in entry else data

    return [Case(**entry) for entry in json.loads(line, object_hook=decode)["cases"]]
