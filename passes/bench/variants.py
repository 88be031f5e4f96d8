"""The forms of a model that are timed, and how each is made and loaded. These run in a Worker."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bindings import tensorflow
from passes import formats
from passes.bench.worker import peak_megabytes
from passes.execute.composites import flat_outputs
from passes.execute.loader import as_array, loaded_session
from passes.execute.timing import Latencies, time_calls, timed, warm_up
from passes.ir import Array, Model, Signature
from passes.manager import Pipeline
from passes.manager.plugins import load_installed_plugins, load_plugin
from passes.verify.native import has_objects
from passes.verify.subject import Trial

Call = Callable[[], Mapping[str, Any]]


@dataclass(frozen=True)
class ModelFile:
    """The arguments of `passes.load`, and the plugins that the model or its passes need."""

    path: Path
    reading: Mapping[str, Any] = field(default_factory=dict)
    plugins: Sequence[str] = ()

    @classmethod
    def written(cls, path: Path, model: Model, key: str, plugins: Sequence[str]) -> "ModelFile":
        """The file that a model has been saved to, read for one of its signatures."""
        if path.is_dir():
            return cls(path, {"tags": formats.origin_of(model).tags}, plugins)
        signature = model.signatures[key]
        reading = {"inputs": [*signature.inputs.values()], "outputs": [*signature.outputs.values()]}
        return cls(path, reading, plugins)

    def load(self) -> Model:
        self.load_plugins()
        return formats.load(self.path, **self.reading)

    def load_plugins(self) -> None:
        load_installed_plugins()
        for plugin in self.plugins:
            load_plugin(plugin)


@dataclass(frozen=True)
class Variant:
    """With no pipeline, the model as it is. With a precision, it runs by its engines."""

    name: str
    pipeline: str | None = None
    precision: str | None = None


@dataclass(frozen=True)
class Stored:
    """A model on disk, with what a loader has to know about the signature that is timed."""

    file: ModelFile
    key: str
    signature: Signature
    tags: Sequence[str]
    has_objects: bool

    @classmethod
    def of(cls, file: ModelFile, model: Model, key: str) -> "Stored":
        is_cut = bool(file.reading.get("inputs") or file.reading.get("outputs"))
        tags = formats.origin_of(model).tags if file.path.is_dir() else ()
        is_whole_folder = file.path.is_dir() and not is_cut
        return cls(file, key, model.signatures[key], tags, is_whole_folder and has_objects(model))


def convert(
    original: Stored, variant: Variant, shapes: Mapping[str, Sequence[Any]], target: Path
) -> tuple[Stored, dict[str, Any]]:
    """What `graphpass optimize` or `graphpass trt` would write, and the cost from file to file."""
    model, seconds = timed(lambda: _write_variant(original.file.load(), variant, shapes, target))
    cost = {"seconds": round(seconds, 3), "peak_megabytes": peak_megabytes()}
    signature = model.signatures[original.key]
    file = ModelFile.written(target, model, original.key, original.file.plugins)
    # Keep the original's loader (Session or tf.saved_model.load), for a fair comparison.
    return dataclasses.replace(original, file=file, signature=signature), cost


def _write_variant(
    model: Model, variant: Variant, shapes: Mapping[str, Sequence[Any]], target: Path
) -> Model:
    if not formats.saves_as_saved_model(model, target):
        formats.as_graph(model)
    if variant.precision is None:
        Pipeline.parse(variant.pipeline or "").run(model)
    else:
        from passes import trt

        precision: Any = variant.precision
        trt.convert(model, precision=precision, shapes=shapes, pipeline=variant.pipeline or "")
    model.save(target)
    return model


@dataclass(frozen=True)
class Started:
    """`seconds` runs from the start of loading to the end of the first call, without imports."""

    runs_on: str
    seconds: float
    peak_megabytes: int | None
    outputs: dict[str, Array]


class _Loaded:
    """The one model of this process."""

    call: Call
    # Waits until its engines are specialized for the trial's shapes.
    specialize: Callable[[], None] | None = None
    resources = contextlib.ExitStack()


def start(stored: Stored, trial: Trial, by_engines: bool) -> Started:
    """Load the model, make its first call and warm it up."""
    stored.file.load_plugins()
    runs_on, prepare = _by_engines(stored, trial) if by_engines else _in_tensorflow(stored, trial)
    _Loaded.call, loading = timed(prepare)
    results, first_call = timed(_Loaded.call)
    outputs = {key: as_array(value).copy() for key, value in results.items()}
    if _Loaded.specialize is not None:
        _Loaded.specialize()
        _Loaded.specialize = None
    warm_up(_Loaded.call)
    return Started(runs_on, round(loading + first_call, 3), peak_megabytes(), outputs)


def sample(seconds: float) -> Latencies:
    _Loaded.call()  # Untimed: another worker has just evicted the caches.
    return time_calls(_Loaded.call, seconds=seconds)


def _in_tensorflow(stored: Stored, trial: Trial) -> tuple[str, Callable[[], Call]]:
    """As its users would run it: TensorFlow's own loaders, with Grappler on."""
    tf = tensorflow.library()
    device = "GPU" if tf.config.list_physical_devices("GPU") else "CPU"
    folder = stored.file.path if stored.file.path.is_dir() else None
    model = None if stored.has_objects else stored.file.load()

    def prepare() -> Call:
        if model is not None:
            session = _Loaded.resources.enter_context(loaded_session(model, folder, with_grappler=True))
            feeds = {stored.signature.inputs[key]: array for key, array in trial.feeds.items()}
            return lambda: session.run(stored.signature.outputs, feeds)
        loaded = tf.saved_model.load(str(folder), list(stored.tags))
        specs = loaded.signatures[stored.key].structured_input_signature[1]

        def call() -> Mapping[str, Any]:
            feeds = {key: tf.constant(array, specs[key].dtype) for key, array in trial.feeds.items()}
            results = flat_outputs(loaded.signatures[stored.key](**feeds))
            return {key: tensor.numpy() for key, tensor in results.items()}

        return call

    return f"TensorFlow {device}", prepare


def _by_engines(stored: Stored, trial: Trial) -> tuple[str, Callable[[], Call]]:
    from passes.trt.serving import load

    def prepare() -> Call:
        if stored.file.path.is_dir() and stored.file.reading.keys() <= {"tags"}:
            source: Path | Model = stored.file.path
        else:
            source = model = stored.file.load()
            model.signatures = {stored.key: stored.signature}
        # Strict, so that a fallback is never timed as an engine.
        served = load(source, strict=True, build_new_shapes=True, tags=stored.tags or None)
        signature = served.signatures[stored.key]
        _Loaded.specialize = lambda: served.warm_up({stored.key: [trial.feeds]})
        return lambda: signature(**trial.feeds)

    return "TensorRT", prepare


def batch_of(trial: Trial) -> int:
    """The leading dimension that all non-scalar inputs share, or else 1."""
    sizes = {np.shape(array)[0] for array in trial.feeds.values() if np.ndim(array)}
    return sizes.pop() if len(sizes) == 1 else 1
