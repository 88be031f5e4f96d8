"""Carry exported models to a host with no TensorFlow: a tar.xz without the weights that recipes remake.

For each model it holds the graph, the samples' description with a subsample of the expected outputs,
a checkpoint of what has no recipe, and the list of all tensors in their order.
"""

import hashlib
import json
import lzma
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.zoo.catalog import select
from benchmarks.zoo.exported import Exported, subsample
from benchmarks.zoo.recipes import Recipe
from passes.formats.checkpoint import Checkpoint, CheckpointWriter

FORMAT_VERSION = 1

_PREFIX = 8
_GRAPH_FILES = ("saved_model.pb", "fingerprint.pb")


def _digest(model: Exported) -> str:
    """The index holds every tensor's checksum, so it stands for the whole checkpoint."""
    digest = hashlib.sha256(Path(f"{model.checkpoint}.index").read_bytes())
    for sample in range(len(model.spec.shapes)):
        digest.update(model.input(sample).tobytes())
    return digest.hexdigest()


def _copy_graph_and_info(source: Exported, target: Exported) -> None:
    for folder in (target.saved_model / "assets", target.data):
        folder.mkdir(parents=True, exist_ok=True)
    for name in _GRAPH_FILES:
        shutil.copyfile(source.saved_model / name, target.saved_model / name)
    shutil.copyfile(source.data / "info.json", target.data / "info.json")
    for sample in range(len(source.spec.shapes)):
        np.save(target.expected_file(sample), subsample(np.load(source.expected_file(sample))))


def _shrink(source: Exported, target: Exported) -> dict[str, object]:
    _copy_graph_and_info(source, target)
    recipes = [Recipe(**fields) for fields in source.info["recipes"]]
    by_start = {replace(r, shape=(_PREFIX,)).make().tobytes(): index for index, r in enumerate(recipes)}
    checkpoint = Checkpoint(source.checkpoint)
    tensors: dict[str, int | None] = {}
    with CheckpointWriter(target.checkpoint) as writer:
        for name in checkpoint.in_file_order():
            tensors[name] = by_start.get(checkpoint[name].ravel()[:_PREFIX].tobytes())
            if tensors[name] is None:
                writer.copy(checkpoint, name)
    return {"tensors": tensors, "digest": _digest(source)}


def pack(folder: Path, file: Path, names: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        stage = Path(temporary)
        models = {name: _shrink(Exported(folder, name), Exported(stage, name)) for name in select(names)}
        (stage / "pack.json").write_text(json.dumps({"version": FORMAT_VERSION, "models": models}))
        with lzma.open(file, "wb", preset=7) as packed, tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(stage, ".")


def _grow(source: Exported, target: Exported, tensors: dict[str, int | None], digest: str) -> None:
    _copy_graph_and_info(source, target)
    stored = Checkpoint(source.checkpoint)
    with CheckpointWriter(target.checkpoint) as writer:
        for name, recipe in tensors.items():
            if recipe is None:
                writer.copy(stored, name)
            else:
                writer.add(name, Recipe(**source.info["recipes"][recipe]).make())
    for sample in range(len(target.spec.shapes)):
        np.save(target.input_file(sample), target.spec.sample_input(sample))
    if _digest(target) != digest:
        raise SystemExit(f"{target.name}: the remade weights or inputs differ from those that were packed")


def unpack(file: Path, folder: Path, names: Sequence[str]) -> None:
    """Remake the models, bit for bit, or fail."""
    with tempfile.TemporaryDirectory() as temporary, tarfile.open(file) as archive:
        stage = Path(temporary)
        archive.extractall(stage, filter="data")
        manifest = json.loads((stage / "pack.json").read_text())
        if manifest["version"] != FORMAT_VERSION:
            raise SystemExit(f"{file}: unknown pack version {manifest['version']}")
        models = manifest["models"]
        if missing := [name for name in names if name not in models]:
            raise SystemExit(f"{file}: holds no {missing[0]!r}, only {', '.join(models)}")
        # Threads are enough: the time goes into NumPy and into writing.
        with ThreadPoolExecutor() as pool:
            jobs = [
                pool.submit(_grow, Exported(stage, name), Exported(folder, name), **models[name])
                for name in names or models
            ]
        for job in jobs:
            job.result()
