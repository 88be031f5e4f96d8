"""Reading sample inputs, one at a time."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from passes.execute.feeds import as_input, check_input
from passes.formats.files.arrays import read_numpy
from passes.ir import Array, DType, GraphpassError, Model, ShapeAttr, Value
from passes.ir.errors import suggestion
from passes.ops import infer_shapes

# A folder of .npz files, one such file, or batches: arrays by input name, or bare for a lone input.
Samples: TypeAlias = str | os.PathLike[str] | Iterable[Any]

# What `numpy.savez` calls an array that was given no name.
_UNNAMED = "arr_0"


@dataclass(frozen=True)
class Sample:
    # What to call it in a message.
    label: str
    feeds: dict[Value, Array]
    # The signatures whose inputs it has.
    signatures: tuple[str, ...]


def open_samples(samples: Samples) -> Iterator[tuple[str, Any]]:
    """Each sample with its label. A bad path raises at once, before any is read."""
    if isinstance(samples, str | os.PathLike):
        return ((str(file), _read_archive(file)) for file in _archives(Path(samples)))
    if isinstance(samples, Mapping | np.ndarray) or not isinstance(samples, Iterable):
        kind = type(samples).__name__
        raise GraphpassError(f"samples must be a folder or an iterable of batches, as in [batch], not {kind}")
    return ((f"sample {number}", sample) for number, sample in enumerate(samples, 1))


def _archives(path: Path) -> list[Path]:
    try:
        files = [path] if path.is_file() else [f for f in path.iterdir() if f.suffix.lower() == ".npz"]
    except OSError as error:
        raise GraphpassError(f"samples {path}: {error.strerror}") from None
    if not (files := sorted(file for file in files if file is path or not file.name.startswith("."))):
        raise GraphpassError(f"samples {path}: it holds no .npz file; write each batch with numpy.savez")
    return files


def _read_archive(file: Path) -> Any:
    loaded = read_numpy(file, str(file))
    return loaded[_UNNAMED] if isinstance(loaded, dict) and [*loaded] == [_UNNAMED] else loaded


class SampleReader:
    """Checks samples against a model's inputs."""

    def __init__(self, model: Model) -> None:
        graph = model.graph
        infer_shapes(graph)
        self._signatures = {
            name: {key: graph.value(tensor) for key, tensor in signature.inputs.items()}
            for name, signature in model.signatures.items()
        }
        self._by_key: dict[str, list[Value]] = {}
        for inputs in self._signatures.values():
            for key, value in inputs.items():
                self._by_key.setdefault(key, []).append(value)
        values = [value for each in self._by_key.values() for value in each]
        self._by_name = {name: [v] for v in values for name in (v.name, v.name.removesuffix(":0"))}

    def read(self, label: str, given: Any) -> Sample:
        try:
            feeds = {}
            for name, array in self._named(given).items():
                feeds.update(self._feeds(name, array))
            return Sample(label, feeds, self._served(feeds))
        except GraphpassError as error:
            raise GraphpassError(f"{label}: {error}") from None

    def _named(self, given: Any) -> Mapping[str, Any]:
        if isinstance(given, Mapping):
            return given
        if len(self._by_key) != 1 or (isinstance(given, tuple) and len(given) != 1):
            raise GraphpassError(f"it must have an array under the name of each input: {[*self._by_key]}")
        return dict.fromkeys(self._by_key, given[0] if isinstance(given, tuple) else given)

    def _feeds(self, name: str, given: Any) -> dict[Value, Array]:
        """Signatures may share a key for inputs of different shapes: it feeds those that it fits."""
        values = self._by_key.get(name) or self._by_name.get(name)
        if not values:
            known = [*self._by_key]
            raise GraphpassError(
                f"the model has no input {name!r}; it has {known}.{suggestion(str(name), known)}"
            )
        feeds, errors = {}, []
        for value in values:
            try:
                array = as_input(
                    name, given if value.dtype is DType.STRING else _on_host(name, given), value.dtype
                )
                check_input(name, array.shape, array.dtype, value.dtype, ShapeAttr.of(value.shape).dims)
                feeds[value] = array
            except GraphpassError as error:
                errors.append(error)
        if not feeds:
            raise errors[0]
        return feeds

    def _served(self, feeds: Mapping[Value, Array]) -> tuple[str, ...]:
        lacking = {
            name: [k for k, v in inputs.items() if v not in feeds and v.node.op != "PlaceholderWithDefault"]
            for name, inputs in self._signatures.items()
        }
        if all(lacking.values()):
            raise GraphpassError(f"it lacks the inputs {min(lacking.values(), key=len, default=[])}")
        return tuple(name for name, keys in lacking.items() if not keys)


def _on_host(name: str, given: Any) -> Array:
    try:
        return np.asarray(given)
    except (TypeError, ValueError) as error:
        raise GraphpassError(f"input {name!r} is not an array on the host: {error}") from None
